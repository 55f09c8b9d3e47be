"""The Jacobian workloads in CasADi: SX graphs, called through `buffer()`, its cheapest call."""

from types import SimpleNamespace

import casadi
import numpy as np
import scipy.sparse

xp = SimpleNamespace(exp=casadi.exp, sin=casadi.sin, cos=casadi.cos, stack=casadi.vcat)


def prepare(workload, size, data):
    f = workload.written_in(xp, size)

    def build():
        # CasADi stores by columns, so transposes give NumPy's order of entries.
        flat = [casadi.SX.sym(name, values.size) for name, values in zip(workload.shapes, data)]
        output = f(*(casadi.reshape(x, -1, len(values)).T for x, values in zip(flat, data)))
        entries = casadi.densify(casadi.vec(output.T))
        (position,) = workload.positions
        jacobian = casadi.jacobian(entries, flat[position])
        # Its search for common subexpressions runs out of memory on a large grid.
        options = {"cse": jacobian.nnz() < 10_000}
        function = casadi.Function("f", flat, [entries, jacobian], options)

        value = np.empty(output.shape[: data[position].ndim])
        pattern = jacobian.sparsity()
        matrix = scipy.sparse.csc_array(
            (np.empty(pattern.nnz()), pattern.row(), pattern.colind()), shape=jacobian.shape
        )
        buffer, evaluate = function.buffer()
        for k, values in enumerate(data):
            buffer.set_arg(k, memoryview(values.reshape(-1)))
        for k, values in enumerate((value, matrix.data)):
            buffer.set_res(k, memoryview(values.reshape(-1)))

        def call(keep_alive=(function, buffer)):
            evaluate()
            return value, matrix

        return call

    return build
