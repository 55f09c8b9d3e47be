"""How do I get one gradient per output, or per sample, with no loop?"""

import numpy as np

import symgrad as sg

# One gradient per output is the Jacobian.
w, t = sg.array("w"), sg.array("t", "n")
per_output = sg.function([w, t], w * t).jacobian(w)(-0.2, [1, 2, 3, 4])
print("d(w*t)/dw for each output:", per_output)


# One gradient per sample: write the loss of one sample, then batch its gradient.
def loss(params, x, label):
    logits = params["V"] @ np.tanh(params["W"] @ x + params["b"])
    return sg.logsumexp(logits) - logits[label]


shapes = {"W": ("h", "d"), "b": "h", "V": ("classes", "h")}
one = sg.trace(loss, params=shapes, x="d", label=sg.array("label", dtype=int))
per_sample = one.grad("params").batch("x", "label")

rng = np.random.default_rng(0)
params = {"W": rng.normal(size=(8, 4)), "b": np.zeros(8), "V": rng.normal(size=(3, 8))}
X, labels = rng.normal(size=(500, 4)), rng.integers(0, 3, 500)
gradients = per_sample(params, X, labels)

for name, gradient in gradients.items():
    print(f"{name}: {params[name].shape} gives {gradient.shape}")
norms = np.sqrt(sum(np.sum(g.reshape(len(X), -1) ** 2, axis=1) for g in gradients.values()))
print("The samples with the largest gradients:", np.argsort(-norms)[:5])
