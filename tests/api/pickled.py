"""Functions that between them use every part of the pickle format, with calls and their results.

`tools/make_pickle_fixture.py` stores them. The stored boxes refer to this module by name.
"""

import numpy as np
import sympy as sp

import symgrad as sg


def cube(u):
    return u**3


def cube_vjp(u, cotangent):
    return 3 * u**2 * cotangent


def cube_jacobian(u):
    return np.diag(3 * u**2)


class twice(sp.Function):
    _imp_ = staticmethod(lambda u: 2 * u)

    def fdiff(self, argindex=1):
        return sp.Integer(2)


def formulas():
    x, y, t = sp.symbols("x y t")
    i, n = sp.symbols("i n", integer=True)
    q, u = sp.Function("q")(t), sp.IndexedBase("u", shape=(n,))
    total = sp.Sum(u[i] * x**i, (i, 0, n - 1)) * sp.pi / 3 + twice(y) * q.diff(t) + sp.exp(q) / 4
    return sg.function({"p": [x, y], "u": u, "q": q, "v": q.diff(t)}, total)


def arrays(params, at, scale=2.0):
    hidden = sg.name(params["W"] @ np.array([1.0, 10.0]), "hidden")
    total, _ = sg.scan(lambda carry, item: (carry * scale + item, None), 0.0, hidden[at])
    return {"total": total, "sorted": np.sort(hidden)}


def matrices(A):
    return (
        np.linalg.solve(A, A[0]),
        np.linalg.slogdet(A)[1],
        np.linalg.det(A),
        np.linalg.cholesky(A),
        np.linalg.eigh(A)[0],
    )


def functions():
    index = sg.array("at", "m", int)
    boxes = (
        sg.custom("(n)->(n)", cube, vjp=cube_vjp),
        sg.custom("(n)->(n)", cube, jacobian=cube_jacobian),
        sg.custom("(n)->(n)", cube, vjp=sg.trace(cube_vjp, u="n", cotangent="n")),
    )
    return {
        "formula": formulas().value_and_grad(("p", "v")),
        "arrays": sg.trace(arrays, params={"W": ("h", 2)}, at=index).bind(at=[1, 0]),
        "vjp": sg.trace(lambda a, b: a * b**2).vjp(),
        "packed": sg.trace(lambda u, v: u @ v, u="d", v="d").pack(u="d", v="d").grad().batch("z"),
        "matrices": sg.trace(matrices, A=("n", "n")),
        "cofactors": sg.trace(lambda A: np.linalg.det(A), A=("n", "n")).grad(),
        "boxes": sg.trace(lambda u: sum(np.sum(box(u)) for box in boxes), u="n").grad(),
        "sparse": sg.trace(lambda u: u[1:] * u[:-1], u="n").jacobian(sparse=True),
    }


DIAGONAL = np.diag([4.0, 9.0])
CALLS = {
    "formula": (([2, 3], [3, 6], 0, 5), (5 * np.pi + 30.25, ([2 * np.pi, 10], 6))),
    "arrays": (({"W": [[1, 2], [3, 0]]},), {"total": 27, "sorted": [3, 21]}),
    "vjp": ((2, [1, 3], [1, 10]), (91, [4, 120])),
    "packed": (([[1, 2, 3, 4]],), [[3, 4, 1, 2]]),
    "matrices": ((DIAGONAL,), ([1, 0], np.log(36), 36, np.diag([2, 3]), [4, 9])),
    "cofactors": ((DIAGONAL,), np.diag([9, 4])),
    "boxes": (([1, 2],), [9, 36]),
    "sparse": (([1, 2, 3],), [[2, 1, 0], [0, 3, 2]]),
}
