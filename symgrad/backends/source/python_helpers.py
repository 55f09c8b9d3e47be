"""The functions that exported Python may call. Routines bring their own."""

HELPERS = '''
@jit
def _add(total, lost, term):
    """Adds to a sum, and keeps what the rounding loses."""
    new = total + term
    part = new - total
    error = (total - (new - part)) + (term - part)
    return new, lost + error if np.isfinite(error) else lost

@jit
def _any_nan(array):
    found = False
    for x in array.ravel():
        found |= x != x
    return found

@jit
def _any_not_finite(array):
    found = False
    for x in array.ravel():
        found |= not abs(x) < np.inf
    return found

@jit
def _unsigned(a):
    """Numba takes it that signed integers never overflow. These wrap, as NumPy's do."""
    return np.uint64(np.int64(a))

@jit
def _integer_sum(a, b):
    return np.int64(_unsigned(a) + _unsigned(b))

@jit
def _integer_prod(a, b):
    return np.int64(_unsigned(a)*_unsigned(b))

@jit
def _floor_divide(a, b):
    return _integer_prod(a, b) if -1 <= b <= 0 else a // b

@jit
def _to_int(x):
    return int(x) if abs(x) < 2.0**63 else -9223372036854775808

@jit
def _to_float32(x):
    return np.float64(np.float32(x))

@jit
def _bits(x):
    return np.float64(x).view(np.int64)

@jit
def _from_bits(a):
    return np.int64(a).view(np.float64)

@jit
def _shift_left(a, count):
    return np.int64(np.uint64(a) << np.uint64(count))

@jit
def _shift_right(a, count):
    return np.int64(np.uint64(a) >> np.uint64(count))

def _array(value, name, dtype, rank=None):
    """An argument as the kernel takes it. With no rank, it is a scalar input that broadcasts."""
    array = np.asarray(value)
    if array.dtype == object and dtype == "float64" and not any(v is None for v in array.flat):
        array = array.astype(dtype)
    if array.dtype.kind not in "fiub" or np.ma.is_masked(value):
        raise ValueError(f"{name} must hold real numbers.")
    if rank is not None and array.ndim != rank:
        wanted = f"have {rank} axes" if rank else "be one number: it does not broadcast here"
        raise ValueError(f"{name} must {wanted}, but has shape {array.shape}.")
    is_other = array.size > 0 and array.dtype.kind in ("fb" if rank else "f")
    if dtype == "int64" and (is_other or (array.astype(dtype) != array).any()):
        raise ValueError(f"{name} must hold integers of at most 64 bits, not floats or a mask.")
    if dtype == "bool" and (array.astype(dtype) != array).any():
        raise ValueError(f"{name} must hold Booleans.")
    return np.require(array, dtype, "CAE")[()]

def _parts(value, name, keys):
    """The entries of a dict with these keys, or of a tuple of this length."""
    if isinstance(keys, int):
        if hasattr(value, "keys") or not hasattr(value, "__len__") or len(value) != keys:
            raise ValueError(f"{name} must be a tuple of length {keys}.")
        return list(value)
    if not hasattr(value, "keys") or set(value) != set(keys):
        raise ValueError(f"{name} must be a dict with the keys {keys}.")
    return [value[key] for key in keys]

def _run(kernel, arguments, each=None, scalars=()):
    """The kernel's results, in a list. `each` loops over arrays given for the scalar inputs."""
    arguments = list(arguments)
    shape = np.broadcast_shapes(*[arguments[k].shape for k in scalars])
    flat = {k: np.broadcast_to(arguments[k], shape).flatten() for k in scalars if shape}
    for k, values in flat.items():
        arguments[k] = values[0] if len(values) else values.dtype.type(0)
    with np.errstate(all="ignore"):
        results = kernel(*arguments)
        results = list(results) if isinstance(results, tuple) else [results]
        if not shape:
            return results
        results = [np.empty(shape + np.shape(r), np.asarray(r).dtype) for r in results]
        arguments = [flat.get(k, argument) for k, argument in enumerate(arguments)]
        each(math.prod(shape), *arguments, *[result.reshape(-1) for result in results])
    return results

@jit
def _put(rows, row, values):
    for k, value in enumerate(values.ravel()):
        rows[row*values.size + k] = value
'''
