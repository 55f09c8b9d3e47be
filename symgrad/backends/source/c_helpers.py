"""The functions that exported C may call. Routines bring their own."""

HELPERS = """
/* Adds to a sum, and keeps what the rounding loses. */
static void sg_add(double *total, double *lost, double term)
{
    double sum = *total + term, part = sum - *total;
    double error = (*total - (sum - part)) + (term - part);
    if (isfinite(error)) *lost += error;
    *total = sum;
}

static bool sg_any_nan(int64_t n, const double *x)
{
    for (int64_t i = 0; i < n; i++) if (isnan(x[i])) return true;
    return false;
}

static bool sg_any_not_finite(int64_t n, const double *x)
{
    for (int64_t i = 0; i < n; i++) if (!isfinite(x[i])) return true;
    return false;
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

/* Define WORK_STORAGE as static, static _Thread_local or auto to do without malloc. */
#ifdef WORK_STORAGE
#define sg_work(type, name, count) WORK_STORAGE type sg_of_##name[count]; type *name = sg_of_##name
#define sg_release(name) (void)name
#else
#define sg_work(type, name, count) type *name = malloc(count*sizeof(type))
#define sg_release(name) free(name)
#endif

static void *sg_allocate(double count, size_t size)
{
    if (count*(double)size >= fmin(0x1p47, (double)PTRDIFF_MAX)) return NULL;
    return malloc(count < 1.0 ? size : (size_t)count*size);
}
"""
