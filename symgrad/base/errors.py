"""The errors that symgrad raises."""


class Error(Exception):
    """The base of every error that symgrad raises."""


class ShapeError(Error, ValueError):
    """Shapes or sizes disagree, or an index is out of range."""


class OutOfRangeError(ShapeError, IndexError):
    """An index is out of range. Catch it as `ShapeError` or as `IndexError`."""


class OutOfMemoryError(ShapeError, MemoryError):
    """An array does not fit in memory. Catch it as `ShapeError` or as `MemoryError`."""


class DerivativeError(Error, ValueError):
    """The derivative asked for does not exist in that form."""


class InputError(Error, ValueError):
    """A symbol is no input, or an argument is not real numbers."""


class UnsupportedError(Error, NotImplementedError):
    """Something cannot be compiled or differentiated."""


class UndefinedFunctionError(UnsupportedError, InputError):
    """`f(t)` is no input and has no formula. Catch it as `UnsupportedError` or as `InputError`."""
