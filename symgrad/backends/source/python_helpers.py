"""The functions that exported Python may call. A routine takes lengths, then flat arrays."""

from __future__ import annotations

import re

_SOURCE = '''
@jit
def _add(total, lost, term):
    """Adds to a sum, and keeps what the rounding loses."""
    new = total + term
    part = new - total
    error = (total - (new - part)) + (term - part)
    return new, lost + error if np.isfinite(error) else lost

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

@jit
def _argsort(n, a, order):
    """The stable order, with NaN last."""
    found = np.argsort(a[:n], kind="mergesort")
    for i in range(n):
        order[i] = found[i]

@jit
def _precedes(a, b):
    return a < b or (b != b and a == a)

@jit
def _searchsorted_left(n, count, table, values, places):
    for k in range(count):
        low, high = 0, n
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if _precedes(table[middle], values[k]) else (low, middle)
        places[k] = low

@jit
def _searchsorted_right(n, count, table, values, places):
    for k in range(count):
        low, high = 0, n
        while low < high:
            middle = (low + high) // 2
            low, high = (low, middle) if _precedes(values[k], table[middle]) else (middle + 1, high)
        places[k] = low

@jit
def _lu(n, a, lu, pivots):
    """The LU factors of the transpose, stored by columns, and its pivots, counted from 1."""
    for i in range(n*n):
        lu[i] = a[i]
    for k in range(n):
        p = k
        for i in range(k + 1, n):
            if abs(lu[k*n + i]) > abs(lu[k*n + p]):
                p = i
        pivots[k] = p + 1
        for j in range(n):
            lu[j*n + k], lu[j*n + p] = lu[j*n + p], lu[j*n + k]
        if lu[k*n + k] != 0.0:
            for i in range(k + 1, n):
                lu[k*n + i] /= lu[k*n + k]
        for j in range(k + 1, n):
            for i in range(k + 1, n):
                lu[j*n + i] -= lu[k*n + i]*lu[j*n + k]

@jit
def _solve_0(n, size, a, lu, pivots, b, x):
    """Solves a @ x == b for each row of b."""
    for i in range(size):
        x[i] = b[i]
    for row in range(0, size, max(n, 1)):
        for k in range(n):
            for i in range(k):
                x[row + k] -= lu[k*n + i]*x[row + i]
            x[row + k] /= lu[k*n + k]
        for k in range(n - 1, -1, -1):
            for i in range(k + 1, n):
                x[row + k] -= lu[k*n + i]*x[row + i]
        for k in range(n - 1, -1, -1):
            p = pivots[k] - 1
            x[row + k], x[row + p] = x[row + p], x[row + k]

@jit
def _solve_1(n, size, a, lu, pivots, b, x):
    """Solves a.T @ x == b for each row of b."""
    for i in range(size):
        x[i] = b[i]
    for row in range(0, size, max(n, 1)):
        for k in range(n):
            p = pivots[k] - 1
            x[row + k], x[row + p] = x[row + p], x[row + k]
        for k in range(n):
            for i in range(k + 1, n):
                x[row + i] -= lu[k*n + i]*x[row + k]
        for k in range(n - 1, -1, -1):
            x[row + k] /= lu[k*n + k]
            for i in range(k):
                x[row + i] -= lu[k*n + i]*x[row + k]

@jit
def _cholesky(n, a, factor):
    """The lower factor, from the lower triangle; all NaN if there is none."""
    factor[:n*n] = 0.0
    for i in range(n):
        for j in range(i + 1):
            rest = a[i*n + j]
            for k in range(j):
                rest -= factor[i*n + k]*factor[j*n + k]
            if i == j and rest <= 0.0:
                factor[:n*n] = np.nan
                return
            factor[i*n + j] = np.sqrt(rest) if i == j else rest/factor[j*n + j]

@jit
def _eigh(n, a, values, vectors, resolution):
    """From the lower triangle. Eigenvalues closer than the resolution cannot be told apart."""
    full, found, turned = np.empty((n, n)), np.full(n, np.nan), np.full((n, n), np.nan)
    for i in range(n):
        for j in range(n):
            full[i, j] = a[max(i, j)*n + min(i, j)]
    if n and np.isfinite(full).all():
        found, turned = np.linalg.eigh(full)
    for i in range(n):
        values[i] = found[i]
        for j in range(n):
            vectors[i*n + j] = turned[i, j]
    resolution[0] = 2.0**-49*max(abs(found[0]), abs(found[-1])) if n else 0.0

@jit
def _cofactors_0(n, a, out, rest, left, right):
    """The gradient of det, at singular matrices too: left @ a @ right.T is made diagonal."""
    sign = 1.0
    for i in range(n*n):
        rest[i], out[i] = a[i], 0.0
        left[i] = right[i] = 1.0 if i % (n + 1) == 0 else 0.0
    for k in range(n):
        p = q = k
        for i in range(k, n):
            for j in range(k, n):
                if abs(rest[i*n + j]) > abs(rest[p*n + q]):
                    p, q = i, j
        sign = sign if (p == k) == (q == k) else -sign
        for j in range(n):
            rest[k*n + j], rest[p*n + j] = rest[p*n + j], rest[k*n + j]
            left[k*n + j], left[p*n + j] = left[p*n + j], left[k*n + j]
            right[k*n + j], right[q*n + j] = right[q*n + j], right[k*n + j]
        for i in range(n):
            rest[i*n + k], rest[i*n + q] = rest[i*n + q], rest[i*n + k]
        pivot = rest[k*n + k] if rest[k*n + k] != 0.0 else 1.0
        for i in range(k + 1, n):
            below, beside = rest[i*n + k]/pivot, rest[k*n + i]/pivot
            for j in range(n):
                left[i*n + j] -= below*left[k*n + j]
                right[i*n + j] -= beside*right[k*n + j]
            for j in range(k + 1, n):
                rest[i*n + j] -= below*rest[k*n + j]
    for k in range(n):
        others = sign
        for i in range(n):
            others *= 1.0 if i == k else rest[i*n + i]
        for i in range(n):
            for j in range(n):
                out[i*n + j] += others*left[k*n + i]*right[k*n + j]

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

#: By name, without the underscore.
HELPERS = {
    re.findall(r"def _(\w+)", source)[0]: source
    for source in re.split(r"\n\n(?=@|def )", _SOURCE.strip())
}
