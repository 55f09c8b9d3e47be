"""A SymPy workload through SymPy's own Jacobian and `lambdify(cse=True)`."""

from functools import partial

import sympy as sp


def prepare(workload, size, data):
    inputs, output = workload.model(size)
    # Python floats and the math module are lambdify's fastest way through scalar formulas.
    args = [values.tolist() for values in data]

    def build():
        (wrt,) = workload.wrt
        entries = [*output, *output.jacobian(inputs[wrt])]
        f = partial(sp.lambdify(list(inputs.values()), entries, "math", cse=True), *args)
        rows, columns = len(output), len(inputs[wrt])

        def call():
            flat = f()
            return flat[:rows], [flat[k : k + columns] for k in range(rows, len(flat), columns)]

        return call

    return build
