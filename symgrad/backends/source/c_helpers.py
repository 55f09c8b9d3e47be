"""The functions that exported C may call. A routine takes lengths, then flat arrays."""

from __future__ import annotations

import re

_SOURCE = """
/* Adds to a sum, and keeps what the rounding loses. */
static void sg_add(double *total, double *lost, double term)
{
    double sum = *total + term, part = sum - *total;
    double error = (*total - (sum - part)) + (term - part);
    if (isfinite(error)) *lost += error;
    *total = sum;
}

/* Unlike with fmax, a NaN wins. */
static double sg_maximum(double a, double b) { return b > a || isnan(b) ? b : a; }

/* Unlike with fmin, a NaN wins. */
static double sg_minimum(double a, double b) { return b < a || isnan(b) ? b : a; }

static int64_t sg_least(int64_t a, int64_t b) { return b < a ? b : a; }

static int64_t sg_most(int64_t a, int64_t b) { return b > a ? b : a; }

static int64_t sg_integer_sum(int64_t a, int64_t b) { return (int64_t)((uint64_t)a + (uint64_t)b); }

static int64_t sg_integer_prod(int64_t a, int64_t b) { return (int64_t)((uint64_t)a*(uint64_t)b); }

/* It rounds down, and is 0 where b is 0. */
static int64_t sg_floor_divide(int64_t a, int64_t b)
{
    if (b == 0 || b == -1) return sg_integer_prod(a, b);
    return a/b - (a % b != 0 && (a < 0) != (b < 0));
}

static int64_t sg_to_int(double x) { return fabs(x) < 0x1p63 ? (int64_t)x : INT64_MIN; }

static double sg_to_float32(double x) { return (float)x; }

static int64_t sg_bits(double x)
{
    union { double real; int64_t integer; } both;
    both.real = x;
    return both.integer;
}

static double sg_from_bits(int64_t a)
{
    union { double real; int64_t integer; } both;
    both.integer = a;
    return both.real;
}

static int64_t sg_shift_left(int64_t a, int count) { return (int64_t)((uint64_t)a << count); }

static int64_t sg_shift_right(int64_t a, int count) { return (int64_t)((uint64_t)a >> count); }

static void *sg_allocate(double count, size_t size)
{
    if (count*(double)size >= fmin(0x1p47, (double)PTRDIFF_MAX)) return NULL;
    return malloc(count < 1.0 ? size : (size_t)count*size);
}

/* The LU factors of the transpose, stored by columns, and its pivots, counted from 1. */
static void sg_lu(int64_t n, const double *a, double *lu, int64_t *pivots)
{
    for (int64_t i = 0; i < n*n; i++) lu[i] = a[i];
    for (int64_t k = 0; k < n; k++) {
        int64_t p = k;
        for (int64_t i = k + 1; i < n; i++) {
            if (fabs(lu[k*n + i]) > fabs(lu[k*n + p])) p = i;
        }
        pivots[k] = p + 1;
        for (int64_t j = 0; j < n; j++) sg_swap(lu, j*n + k, j*n + p);
        if (lu[k*n + k] != 0.0) {
            for (int64_t i = k + 1; i < n; i++) lu[k*n + i] /= lu[k*n + k];
        }
        for (int64_t j = k + 1; j < n; j++) {
            for (int64_t i = k + 1; i < n; i++) lu[j*n + i] -= lu[k*n + i]*lu[j*n + k];
        }
    }
}

static void sg_swap(double *a, int64_t i, int64_t j)
{
    double first = a[i];
    a[i] = a[j];
    a[j] = first;
}

/* Solves a x = b for each row of b. */
static void sg_solve_0(int64_t n, int64_t size, const double *a, const double *lu,
                       const int64_t *pivots, const double *b, double *x)
{
    (void)a;
    for (int64_t i = 0; i < size; i++) x[i] = b[i];
    for (int64_t row = 0; row < size; row += n) {
        for (int64_t k = 0; k < n; k++) {
            for (int64_t i = 0; i < k; i++) x[row + k] -= lu[k*n + i]*x[row + i];
            x[row + k] /= lu[k*n + k];
        }
        for (int64_t k = n - 1; k >= 0; k--) {
            for (int64_t i = k + 1; i < n; i++) x[row + k] -= lu[k*n + i]*x[row + i];
        }
        for (int64_t k = n - 1; k >= 0; k--) sg_swap(x + row, k, pivots[k] - 1);
    }
}

/* Solves transpose(a) x = b for each row of b. */
static void sg_solve_1(int64_t n, int64_t size, const double *a, const double *lu,
                       const int64_t *pivots, const double *b, double *x)
{
    (void)a;
    for (int64_t i = 0; i < size; i++) x[i] = b[i];
    for (int64_t row = 0; row < size; row += n) {
        for (int64_t k = 0; k < n; k++) sg_swap(x + row, k, pivots[k] - 1);
        for (int64_t k = 0; k < n; k++) {
            for (int64_t i = k + 1; i < n; i++) x[row + i] -= lu[k*n + i]*x[row + k];
        }
        for (int64_t k = n - 1; k >= 0; k--) {
            x[row + k] /= lu[k*n + k];
            for (int64_t i = 0; i < k; i++) x[row + i] -= lu[k*n + i]*x[row + k];
        }
    }
}

/* The lower factor, from the lower triangle; all NaN if there is none. */
static void sg_cholesky(int64_t n, const double *a, double *factor)
{
    for (int64_t i = 0; i < n*n; i++) factor[i] = 0.0;
    for (int64_t i = 0; i < n; i++) {
        for (int64_t j = 0; j <= i; j++) {
            double rest = a[i*n + j];
            for (int64_t k = 0; k < j; k++) rest -= factor[i*n + k]*factor[j*n + k];
            if (i == j && rest <= 0.0) {
                for (int64_t k = 0; k < n*n; k++) factor[k] = NAN;
                return;
            }
            factor[i*n + j] = i == j ? sqrt(rest) : rest/factor[j*n + j];
        }
    }
}

/* The gradient of det, at singular matrices too: left a transpose(right) is made diagonal. */
static void sg_cofactors_0(int64_t n, const double *a, double *out,
                           double *rest, double *left, double *right)
{
    double sign = 1.0;
    for (int64_t i = 0; i < n*n; i++) {
        rest[i] = a[i];
        out[i] = 0.0;
        left[i] = right[i] = i % (n + 1) == 0 ? 1.0 : 0.0;
    }
    for (int64_t k = 0; k < n; k++) {
        int64_t p = k, q = k;
        for (int64_t i = k; i < n; i++) {
            for (int64_t j = k; j < n; j++) {
                if (fabs(rest[i*n + j]) > fabs(rest[p*n + q])) p = i, q = j;
            }
        }
        if ((p == k) != (q == k)) sign = -sign;
        for (int64_t j = 0; j < n; j++) {
            sg_swap(rest, k*n + j, p*n + j);
            sg_swap(left, k*n + j, p*n + j);
            sg_swap(right, k*n + j, q*n + j);
        }
        for (int64_t i = 0; i < n; i++) sg_swap(rest, i*n + k, i*n + q);
        double pivot = rest[k*n + k] != 0.0 ? rest[k*n + k] : 1.0;
        for (int64_t i = k + 1; i < n; i++) {
            double below = rest[i*n + k]/pivot, beside = rest[k*n + i]/pivot;
            for (int64_t j = 0; j < n; j++) {
                left[i*n + j] -= below*left[k*n + j];
                right[i*n + j] -= beside*right[k*n + j];
            }
            for (int64_t j = k + 1; j < n; j++) rest[i*n + j] -= below*rest[k*n + j];
        }
    }
    for (int64_t k = 0; k < n; k++) {
        double others = sign;
        for (int64_t i = 0; i < n; i++) others *= i == k ? 1.0 : rest[i*n + i];
        for (int64_t i = 0; i < n*n; i++) out[i] += others*left[k*n + i/n]*right[k*n + i % n];
    }
}

static bool sg_precedes(double a, double b) { return a < b || (isnan(b) && !isnan(a)); }
"""

_ARGSORT = """
/* The stable order, with NaN last: a heap sort in which positions break ties. */
static void sg_argsort_DTYPE(int64_t n, const TYPE *a, int64_t *order)
{
    for (int64_t i = 0; i < n; i++) order[i] = i;
    for (int64_t first = n/2, end = n; end > 1;) {
        int64_t parent = first > 0 ? --first : --end, moved = order[parent];
        if (parent == end) {
            order[end] = order[0];
            parent = 0;
        }
        for (int64_t child; (child = 2*parent + 1) < end; parent = child) {
            if (child + 1 < end && sg_is_before_DTYPE(a, order[child], order[child + 1])) child++;
            if (!sg_is_before_DTYPE(a, moved, order[child])) break;
            order[parent] = order[child];
        }
        order[parent] = moved;
    }
}

static bool sg_is_before_DTYPE(const TYPE *a, int64_t i, int64_t j)
{
    return i < j ? !PRECEDES(a[j], a[i]) : PRECEDES(a[i], a[j]);
}
"""

_SEARCHSORTED = """
static void sg_searchsorted_SIDE_DTYPE_DOTHER(int64_t n, int64_t count, const TYPE *table,
    const OTHER *values, int64_t *places)
{
    for (int64_t k = 0; k < count; k++) {
        int64_t low = 0, high = n;
        while (low < high) {
            int64_t middle = low + (high - low)/2;
            if (IS_PAST) low = middle + 1;
            else high = middle;
        }
        places[k] = low;
    }
}
"""

_TYPES = {"real": "double", "int": "int64_t", "bool": "bool"}
_IS_PAST = {
    "left": "PRECEDES(table[middle], values[k])",
    "right": "!PRECEDES(values[k], table[middle])",
}


def _for_types(template: str, dtype: str, other: str) -> str:
    text = template.replace("DTYPE", dtype).replace("TYPE", _TYPES[dtype])
    text = text.replace("DOTHER", other).replace("OTHER", _TYPES[other])
    order = r"sg_precedes(\1, \2)" if "real" in (dtype, other) else r"(\1 < \2)"
    return re.sub(r"PRECEDES\((\S+), ([^)]+)\)", order, text)


_ALL = [_SOURCE, *(_for_types(_ARGSORT, dtype, dtype) for dtype in _TYPES)] + [
    _for_types(_SEARCHSORTED.replace("SIDE", side).replace("IS_PAST", test), dtype, other)
    for side, test in _IS_PAST.items()
    for dtype in _TYPES
    for other in _TYPES
]

#: By name, without the prefix.
HELPERS = {
    re.findall(r"sg_(\w+)\(", source)[0]: source for source in "".join(_ALL).strip().split("\n\n")
}
