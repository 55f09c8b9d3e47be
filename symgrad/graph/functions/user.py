"""A user's own `sympy.Function`."""


def is_own(func):
    return not (getattr(func, "__module__", None) or "").startswith("sympy.") or hasattr(
        func, "_imp_"
    )


def constructor(func):
    return None
