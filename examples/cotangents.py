"""Why do several outputs need a cotangent, and what does it do?"""

import numpy as np

import symgrad as sg

a, b = sg.array("a", "n"), sg.array("b", "n")
product = sg.function([a, b], a * b)
values = [10, 10], [20, 20]

try:
    product.grad(a)
except sg.DerivativeError as error:
    print(f"grad refuses: {error}\n")

# The cotangent has the shape of the output. It weights the outputs before they are added.
vjp = product.vjp(a)
for cotangent in [1, 1], [2, 2], [1, 0]:
    print(f"cotangent {cotangent}:", vjp(*values, cotangent))

# A loss chooses the cotangent for you: that of the mean is 1/n for every output.
print("gradient of the mean:", sg.function([a, b], np.mean(a * b)).grad(a)(*values))
