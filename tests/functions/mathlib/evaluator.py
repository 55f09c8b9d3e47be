"""Runs a routine with NumPy, operation by operation, as an emitter must."""

import ctypes
import ctypes.util
import functools
import math

import numpy as np

from symgrad import graph as g
from symgrad.functions import mathlib
from symgrad.graph import Op

_LIBM = ctypes.CDLL(ctypes.util.find_library("m") or "ucrtbase")


def libm(name, *arguments):
    prototype = ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_double] * len(arguments))
    columns = [column.tolist() for column in np.broadcast_arrays(*arguments)]
    return np.array(list(map(prototype((name, _LIBM)), *columns)), float)


_OPERATIONS = {
    "add": np.add,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "abs": np.abs,
    "copysign": np.copysign,
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "eq0": lambda a: a == 0,
    "not": np.logical_not,
    "and": lambda *parts: functools.reduce(np.logical_and, parts),
    "or": lambda *parts: functools.reduce(np.logical_or, parts),
    "select": np.where,
    "bits": lambda a: a.view(np.int64),
    "from_bits": lambda a: a.view(np.float64),
    "bit_and": np.bitwise_and,
    "bit_or": np.bitwise_or,
    "bit_xor": np.bitwise_xor,
}


def _value(node, args, fused):
    if node.op is Op.CONST:
        return np.array([node.value])
    if node.op is Op.POLY:
        return sum(c * math.prod(args[k] for k in factors) for c, factors in node.attr)
    if node.op == "fma":
        return libm("fma", *args) if fused else args[0] * args[1] + args[2]
    if node.op is Op.SHIFT_LEFT:
        return args[0] << node.attr
    if node.op is Op.SHIFT_RIGHT:
        return (args[0].view(np.uint64) >> node.attr).view(np.int64)
    if node.op is Op.COLD:
        rare, value = args[0], args[1].copy()
        value[rare] = libm(node.attr, *[argument[rare] for argument in args[2:]])
        return value
    return _OPERATIONS[node.op](*args)


def trace(name, arguments, single, fused):
    """The values of every node of the routine, the output last."""
    inputs, output = mathlib.routine(name, single, fused)
    values = {node: np.array(argument, float) for node, argument in zip(inputs, arguments)}
    with np.errstate(all="ignore"):
        for node in g.walk([output], done=set(values)):
            values[node] = _value(node, [values[arg] for arg in node.args], fused)
    return values


def evaluate(name, arguments, single, fused):
    *_, result = trace(name, arguments, single, fused).values()
    return rounded(result, single)


def rounded(values, single):
    with np.errstate(all="ignore"):
        return np.asarray(values, float).astype(np.float32 if single else float).astype(float)
