"""Formulas that are smooth where eigenvalues or singular values tie, as people write them."""

import numpy as np
import scipy.linalg as la

eigh, eigvalsh, svd = np.linalg.eigh, np.linalg.eigvalsh, np.linalg.svd
W = np.array([[1.0, 2.0, -1.5], [0.5, 3.0, 4.0], [2.5, -1.0, 0.75]])
TIMES = np.array([0.3, 1.1])


def root(a):
    w, v = eigh(a)
    return np.sum(W * ((v * np.sqrt(w)) @ v.T))


def logarithm_by_diag(a):
    w, v = eigh(a)
    return np.sum(W * (v @ np.diag(np.log(w)) @ v.T)) ** 2


def einsum_with_a_parameter(a):
    w, v = la.eigh(a)
    return np.sum(W * np.einsum("ik,k,jk->ij", v, w ** a[0, 0] / np.sum(w), v))


def whitening(a):
    w, v = eigh(a)
    z = (W + a) @ (v / w) @ np.sqrt(np.diag(w))
    return np.sum(np.sin(z @ z.T))


def mixed_model(a):
    w, v = eigh(a)
    return np.sum((v.T @ W[0]) ** 2 / (w + 0.1) + np.log(w + 0.1))


def heat_at_several_times(a):
    w, v = eigh(a)
    return np.sum(((np.exp(-TIMES[:, None] * w) * (W[1] @ v)) @ v.T) ** 2)


def sorted_projector(a):
    w, v = eigh(a)
    top = v[:, np.argsort(w)[::-1]][:, 1:]
    return np.sum(W * (top @ top.T))


def clipped(a):
    w, v = eigh(a - 3 * np.eye(3))
    return np.sum(W * (v @ (np.where(w < 0, w**2, 0)[:, None] * v.T)))


def generalised(a):
    w, v = la.eigh(a, np.diag([1.0, 1, 2]))
    return np.sum(W * ((v * np.exp(-w)) @ v.T))


def ogden(a):
    l1, l2, l3 = np.sqrt(eigvalsh(a))
    volume = l1 * l2 * l3
    return (
        (l1**1.3 + l2**1.3 + l3**1.3) * volume**-0.4
        + (volume - 1) ** 2
        + l1 * l2
        + l2 * l3
        + l1 * l3
    )


def stress_free(a):
    w = eigvalsh(a - np.diag([2, 2, 5]))
    return (w[0] - w[1]) ** 2 + (w[1] - w[2]) ** 2 + (w[0] - w[2]) ** 2 + np.prod(np.sqrt(9 + w))


def largest(a):
    return eigvalsh(np.kron(a, np.diag([1, 0.1])))[-1] ** 2 + np.linalg.norm(a, 2)


def kabsch(a):
    u, _, vt = svd(a @ la.expm(W - W.T))
    return np.sum(W * (u @ np.diag([1, 1, np.sign(np.linalg.det(u @ vt))]) @ vt))


def kabsch_by_a_column(a):
    u, _, vt = svd(a @ la.expm(W - W.T))
    if np.linalg.det(u @ vt) < 0:
        u[:, -1] *= -1
    return np.sum((W @ u @ vt - W) ** 2)


def kabsch_of_a_mirror_image(a):
    u, _, vt = svd(-np.linalg.inv(a))
    vt[2] = vt[2] * np.sign(np.linalg.det(u @ vt))
    return np.sum(W * (u @ vt))


def thermal_average(a):
    w, v = eigh(a)
    weights = np.exp(-(w - w[0]) / a[0, 0])
    return (weights / np.sum(weights)) @ np.diag(v.T @ W @ v) + weights @ w / np.sum(weights)


def offset_that_stays(a):
    w = eigvalsh(a)
    weights = np.exp(w[2] - w)
    return np.sum(weights) / np.sum(np.exp(2 * (w[2] - w))) + np.sum(weights) / np.sum(weights + 1)


def tall(a):
    u, s, vt = svd(np.vstack([a, 0.5 * a[::-1]]), full_matrices=False)
    return np.sum(W * ((u * np.tanh(s)) @ vt)[1:4]) + np.sum((u @ (s * u[0])) ** 3) + np.sum(s**3)


def stretches(a):
    s = svd(a, compute_uv=False)
    return np.sum((s - 1) ** 2) + (s[0] * s[1] * s[2] - 1) ** 2


def least_squares(a):
    return W[2] @ np.linalg.lstsq(np.hstack([a, -a]).T, np.arange(6.0))[0]


def term_by_term(a):
    w, v = eigh(a)
    total = sum(np.sqrt(value) * np.outer(vector, vector) for value, vector in zip(w, v.T))
    return np.sum(W * total) + sum((W[0] @ v[:, k]) ** 2 / w[k] for k in range(3))


def by_the_inverse(a):
    w, v = eigh(a - np.diag([2, 2, 5]))
    return np.sum(W * (v @ np.linalg.inv(np.diag(w + 1)) @ np.linalg.inv(v)))


def listed(a):
    w, v = eigh(a - np.diag([2, 2, 5]))
    return np.sum(W * (v @ np.diag([np.sin(w[0]), np.sin(w[1]), np.sin(w[2])]) @ v.T))


def lyapunov(a):
    w, v = eigh(a)
    return np.sum(W * (v @ (v.T @ W @ v / (w[:, None] + w)) @ v.T))


FOUND = [root, logarithm_by_diag, einsum_with_a_parameter, whitening, mixed_model]
FOUND += [heat_at_several_times, sorted_projector, clipped, generalised, ogden, stress_free]
FOUND += [largest, kabsch, tall, stretches, least_squares, term_by_term, by_the_inverse]
FOUND += [kabsch_by_a_column, kabsch_of_a_mirror_image, thermal_average, offset_that_stays]
#: These are smooth too, but not in a way that is recognised.
OTHERS = [lyapunov, listed]

STATE = np.exp(1j * np.arange(5.0) ** 2)


def free_energy(a):
    return np.log(np.sum(np.exp(-eigvalsh(a))))


def splitting(a):
    w = eigvalsh(a)
    return (w[2] - w[1]) ** 2 + w[0]


def ground_state(a):
    return abs(eigh(a)[1][:, 0] @ STATE) ** 2


def evolution(a):
    w, v = eigh(a)
    return (v @ np.diag(np.exp(-1j * w)) @ v.conj().T)[0, 1].imag


def local_density(a):
    w, v = eigh(a)
    return np.sum(abs(v.conj().T @ STATE) ** 2 / (1 + w**2))


HERMITIAN = [free_energy, splitting, ground_state, evolution, local_density]
