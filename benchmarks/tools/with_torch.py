"""The workloads in PyTorch, eager and under `torch.compile`."""

from functools import partial

import torch

from benchmarks.tools.eager import scan
from benchmarks.workload import namespace

xp = namespace(
    torch,
    erfc=torch.erfc,
    softplus=torch.nn.functional.softplus,
    logsumexp=lambda x, axis: torch.logsumexp(x, axis),
    cross=torch.linalg.cross,
    arange=torch.arange,
    eye=partial(torch.eye, dtype=torch.float64),
    scan=partial(scan, torch.stack),
)


def by_transforms(workload, f):
    """With `torch.func`, whose one graph lets the compiler fuse the forward and backward passes."""
    positions = workload.positions

    def total(*args):
        value = f(*args)
        return value.sum(), value

    def twice(*args):
        value = f(*args)
        return value, value

    if workload.derivative in ("gradient", "elementwise"):
        backward = torch.func.grad(total, positions, has_aux=True)
    else:
        backward = torch.func.jacrev(twice, positions, has_aux=True)
    if workload.mapped:
        backward = torch.func.vmap(backward, workload.axes)
    return lambda *args: backward(*args)[::-1]


def by_autograd(f, args, positions):
    """With the tape, which costs less than `torch.func` in eager mode."""
    leaves = [args[k].requires_grad_() for k in positions]
    ones = torch.ones_like(f(*args))

    def call():
        value = f(*args)
        return value.detach(), torch.autograd.grad(value, leaves, ones)

    return call


def prepare_eager(workload, size, data):
    args, f = [torch.tensor(values) for values in data], workload.written_in(xp, size)
    if workload.derivative in ("gradient", "elementwise"):
        return lambda: by_autograd(f, args, workload.positions)
    return lambda: partial(by_transforms(workload, f), *args)


def prepare_compiled(workload, size, data):
    args, f = [torch.tensor(values) for values in data], workload.written_in(xp, size)
    # Without the reset and `fullgraph`, torch.compile can fall back to eager mode in silence.
    torch.compiler.reset()
    return lambda: partial(
        torch.compile(by_transforms(workload, f), fullgraph=True, dynamic=False), *args
    )
