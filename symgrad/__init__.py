"""Derivatives that can be read and proved, compiled to vectorised CPU kernels."""

from symgrad.native.float_mode import default_mode as _default_mode

# Modules work out constants, and Python stores some of those in its .pyc files.
with _default_mode():
    from symgrad.backends.cpu.thread_count import set_num_threads
    from symgrad.base.errors import DerivativeError, Error, InputError, ShapeError, UnsupportedError
    from symgrad.frontend.activations import logsumexp, sigmoid, softmax, softplus
    from symgrad.frontend.array import Array, array, asarray
    from symgrad.frontend.naming import name, stop_gradient
    from symgrad.frontend.numpy.creation import arange, eye, ones, zeros
    from symgrad.function import Function, custom, function, odeint, root, scan, trace, while_loop
    from symgrad.interop.lambdify import lambdify
    from symgrad.transforms import grad, hessian, jacobian, jit, value_and_grad

__version__ = "0.1.0"

__all__ = [
    "Array",
    "DerivativeError",
    "Error",
    "Function",
    "InputError",
    "ShapeError",
    "UnsupportedError",
    "arange",
    "array",
    "asarray",
    "custom",
    "eye",
    "function",
    "grad",
    "hessian",
    "jacobian",
    "jit",
    "lambdify",
    "logsumexp",
    "name",
    "odeint",
    "ones",
    "root",
    "scan",
    "set_num_threads",
    "sigmoid",
    "softmax",
    "softplus",
    "stop_gradient",
    "trace",
    "value_and_grad",
    "while_loop",
    "zeros",
]
