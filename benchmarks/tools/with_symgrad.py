"""The workloads in symgrad."""

from functools import partial

import numpy as np
import scipy.special

import symgrad as sg
from benchmarks.workload import SympyWorkload, namespace

xp = namespace(
    np,
    erfc=scipy.special.erfc,
    softplus=sg.softplus,
    logsumexp=sg.logsumexp,
    cross=np.cross,
    arange=sg.arange,
    eye=sg.eye,
    scan=sg.scan,
)


def function(workload, size, data):
    """The workload's value, as a Function."""
    if isinstance(workload, SympyWorkload):
        return sg.function(*workload.model(size))
    inputs = [
        sg.array(name, shape, int if values.dtype.kind == "i" else float)
        for (name, shape), values in zip(workload.shapes.items(), data)
    ]
    return sg.function(inputs, workload.formula(xp, *inputs))


def derivative(workload, f):
    wrt = workload.wrt if len(workload.wrt) > 1 else workload.wrt[0]
    if workload.derivative in ("gradient", "elementwise"):
        return f.value_and_grad(wrt)
    jacobian = f.jacobian(wrt, sparse=workload.derivative == "sparse", value=True)
    return jacobian.batch(*workload.mapped) if workload.mapped else jacobian


def prepare(workload, size, data):
    return lambda: partial(derivative(workload, function(workload, size, data)), *data)
