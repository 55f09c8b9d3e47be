"""Formulas that other tools get wrong, family by family, in reverse and in forward mode."""

from math import inf

import mpmath
import numpy as np
import sympy as sp
from numpy.testing import assert_allclose

import symgrad as sg

u, v, w = sp.symbols("u v w")


def check(inputs, output, args, value, jacobian, rtol=1e-13):
    """The tolerance is purely relative, so an expected 0 is exactly 0. None is not checked."""
    f = sg.function(inputs, output)
    assert_allclose(f(*args), np.array(value, float), rtol=rtol, strict=True)
    wanted = [k for k, block in enumerate(jacobian) if block is not None]
    if not wanted:
        return
    wrt = tuple(inputs[k] for k in wanted)
    shapes = [np.shape(args[k]) for k in wanted]
    expected = [np.array(jacobian[k], float) for k in wanted]
    reverse, forward = f.vjp(wrt), [f.jvp(one) for one in wrt]
    for row in np.ndindex(np.shape(value)):
        for found, block in zip(reverse(*args, unit(np.shape(value), row)), expected):
            assert_allclose(found, block[row], rtol=rtol)
    for jvp, shape, block in zip(forward, shapes, expected):
        for column in np.ndindex(shape):
            assert_allclose(jvp(*args, unit(shape, column)), block[(..., *column)], rtol=rtol)


def unit(shape, position):
    array = np.zeros(shape)
    array[position] = 1
    return array


def check_smooth(output, *args, rtol=1e-12):
    """`check` of a formula in u, v, w against SymPy's derivative, in high precision."""
    inputs = [u, v, w][: len(args)]
    exact = sp.lambdify(inputs, [output, *[output.diff(s) for s in inputs]], "mpmath")
    with mpmath.workdps(60):
        value, *jacobian = map(float, exact(*map(mpmath.mpf, args)))
    check(inputs, output, args, value, jacobian, rtol)


def test_guarded_sqrt_negative_side():
    h, c = sp.symbols("h c", real=True)
    output = sp.Piecewise((c * sp.sqrt(h), h > 0), (c * h, True))
    check([h, c], output, [-2.0, 3.0], -6.0, [3.0, -2.0])


def test_guarded_sqrt_on_the_boundary():
    h, c = sp.symbols("h c", real=True)
    output = c * sp.Piecewise((sp.sqrt(h), h > 0), (0, True)) + c
    check([h, c], output, [0.0, 3.0], 3.0, [0.0, 1.0])


def test_elu_far_on_the_linear_side():
    x, a = sp.symbols("x a", real=True)
    output = sp.Piecewise((x, x > 0), (a * (sp.exp(x) - 1), True))
    check([x, a], output, [900.0, 1.25], 900.0, [1.0, 0.0])


def test_atan2_origin_not_taken():
    y, x = sp.symbols("y x", real=True)
    output = sp.Piecewise((sp.atan2(y, x), x**2 + y**2 > 1), (2 * x - y, True))
    check([y, x], output, [0.0, 0.0], 0.0, [-1.0, 2.0])


def test_three_branches_sharing_a_log():
    x = sp.symbols("x", real=True)
    output = sp.Piecewise(
        (sp.log(x) ** 2, x > 1), (x * sp.log(x), (x > 0) & (x <= 1)), (x**2, x <= 0)
    )
    check([x], output, [-3.0], 9.0, [-6.0])


def test_other_untaken_branches():
    nested = sp.Piecewise((sp.Piecewise((sp.log(u), v > 0), (1 / u, True)), u > 0), (u * v, True))
    check([u, v], nested, [0.0, 2.0], 0.0, [2.0, 0.0])
    check([u, v], sp.Max(v, -1 / u**2), [0.0, 2.0], 2.0, [0.0, 1.0])
    check([u], sp.sqrt(sp.Piecewise((u, u > 0), (0, True))) + u, [-1.0], -1.0, [1.0])
    check([u], sp.Piecewise((sp.asin(u), sp.Abs(u) < 1), (2 * u, True)) ** 2, [3.0], 36.0, [24.0])


def test_zero_base_square():
    b, p = sp.symbols("b p", real=True)
    output = b**p
    check([b, p], output, [0.0, 2.0], 0.0, [0.0, 0.0])


def test_zero_base_exponent_zero():
    b, p = sp.symbols("b p", real=True)
    output = b**p
    check([b, p], output, [0.0, 0.0], 1.0, [0.0, None])


def test_zero_base_exponent_half():
    b, p = sp.symbols("b p", real=True)
    output = b**p
    check([b, p], output, [0.0, 0.5], 0.0, [inf, 0.0])


def test_hill_curve_at_zero_dose():
    d, K, h = sp.symbols("d K h", real=True)
    output = d**h / (K**h + d**h)
    check([d, K, h], output, [0.0, 2.0, 2.5], 0.0, [0.0, 0.0, 0.0])


def test_negative_base_whole_exponent():
    b, p = sp.symbols("b p", real=True)
    output = b**p
    check([b, p], output, [-1.5, 3.0], -3.375, [6.75, None])


def test_other_powers_at_zero():
    check([u, v], u**v, [0.0, 1.0], 0.0, [1.0, 0.0])
    check([u, v, w], w * (u / 3) ** (v + 1), [0.0, 1.5, 2.0], 0.0, [0.0, 0.0, 0.0])
    check([u, v], 1 - sp.exp(-(u**v)), [0.0, 3.0], 0.0, [0.0, 0.0])
    k = sp.Symbol("k", integer=True)
    check([u], sp.Sum((k + 2) * u**k, (k, 0, 5)), [0.0], 2.0, [3.0])


def test_sinc_at_zero():
    x = sp.symbols("x", real=True)
    output = sp.sinc(x)
    check([x], output, [0.0], 1.0, [0.0])


def test_sinc_near_zero():
    x = sp.symbols("x", real=True)
    output = sp.sinc(x)
    check([x], output, [3e-08], 0.9999999999999999, [-9.999999999999999e-09], rtol=1e-12)


def test_guarded_xlogy_at_zero():
    w, p = sp.symbols("w p", real=True)
    output = sp.Piecewise((0, sp.Eq(w, 0)), (w * sp.log(p), True))
    check([w, p], output, [0.0, 0.0], 0.0, [None, 0.0])


def test_other_removable_singularities():
    check([u, v], v * sp.sinc(u * v), [0.0, 2.0], 2.0, [0.0, 1.0])
    check([u], sp.LambertW(u), [0.0], 0.0, [1.0])
    check([u], sp.Piecewise((1, sp.Eq(u, 0)), (sp.sin(u) / u, True)), [0.0], 1.0, [0.0])
    check([u], sp.cos(sp.sqrt(u)), [0.0], 1.0, [-0.5])


def test_abs_at_its_kink():
    x, y = sp.symbols("x y", real=True)
    output = sp.Abs(x - y) + 2 * x
    check([x, y], output, [1.5, 1.5], 3.0, [2.0, 0.0])


def test_min_of_three_tied():
    x, y, z = sp.symbols("x y z", real=True)
    output = sp.Min(x, y, z)
    check(
        [x, y, z],
        output,
        [2.0, 2.0, 2.0],
        2.0,
        [0.3333333333333333, 0.3333333333333333, 0.3333333333333333],
    )


def test_clamp_at_upper_bound():
    x, lo, hi = sp.symbols("x lo hi", real=True)
    output = sp.Min(sp.Max(x, lo), hi)
    check([x, lo, hi], output, [4.0, -1.0, 4.0], 4.0, [0.5, 0.0, 0.5])


def test_mod_of_a_negative_number():
    a, m = sp.symbols("a m", real=True)
    output = -sp.Mod(a, m)
    check([a, m], output, [-7.5, 2.0], -0.5, [-1.0, -4.0])


def test_heaviside_on_its_step():
    t, t0, g = sp.symbols("t t0 g", real=True)
    output = g * sp.Heaviside(t - t0)
    check([t, t0, g], output, [1.0, 1.0, 6.0], 3.0, [0.0, 0.0, 0.5])


def test_other_kinks_and_steps():
    check([u, v], sp.Max(u, v, 1), [1.0, 1.0], 1.0, [1 / 3, 1 / 3])
    check([u], u * sp.floor(u) + sp.ceiling(u) + sp.frac(u), [-2.25], 5.5, [-2.0])
    check([u], u * sp.Heaviside(u, 1) + sp.DiracDelta(u), [0.0], 0.0, [1.0])
    check([u, v], sp.sqrt(u**2 + v**2) + u, [0.0, 0.0], 0.0, [1.0, 0.0])


def test_quadratic_drag_at_rest():
    v, c = sp.symbols("v c")
    output = -c * v * sp.Abs(v) + v
    check([v, c], output, [0.0, 0.75], 0.0, [1.0, 0.0])


def test_sign_of_plain_symbol():
    x = sp.symbols("x")
    output = x**2 * sp.sign(x)
    check([x], output, [-3.0], -9.0, [6.0])


def test_matrix_norm_of_plain_symbols():
    v = sp.Matrix(sp.symbols("v:3"))
    output = v.norm()
    check([v], output, [[3.0, 0.0, -4.0]], 5.0, [[0.6, 0.0, -0.8]])


def test_abs_of_dynamic_symbol():
    t = sp.Symbol("t")
    p, q = sp.Function("p")(t), sp.Function("q")(t)
    output = sp.atan2(q, sp.Abs(p))
    check([p, q], output, [-2.0, 1.0], 0.4636476090008061, [0.2, 0.4])


def test_other_formulas_of_plain_symbols():
    check([u, v], sp.Abs(u * v) + sp.re(u) * sp.conjugate(v), [-2.0, 3.0], 0.0, [0.0, 0.0])
    check([u], sp.log(sp.Abs(u)), [-1.0], 0.0, [-1.0])
    check([u, v], sp.Matrix([u, v]).norm(), [0.0, 0.0], 0.0, [0.0, 0.0])
    check([u, v], sp.Matrix([u, v]).normalized(), [0.0, -2.0], [0, -1], [[0.5, 0], [0, 0]])


def test_sigmoid_saturated_in_a_sum():
    x = sp.symbols("x", real=True)
    output = x + 1 / (1 + sp.exp(-30 * x))
    check([x], output, [-40.0], -40.0, [1.0])


def test_logsumexp_large():
    a, b, c = sp.symbols("a b c", real=True)
    output = sp.log(sp.exp(a) + sp.exp(b) + sp.exp(c))
    check(
        [a, b, c],
        output,
        [1000.0, 1002.0, 997.0],
        1002.1328452337276,
        [0.11849965453500959, 0.8756005950630876, 0.005899750401902781],
        rtol=1e-12,
    )


def test_asinh_slope_huge_input():
    x = sp.symbols("x", real=True)
    output = sp.asinh(x)
    check([x], output, [-1e200], -461.2101657793691, [1e-200])


def test_other_overflows():
    check_smooth(u + sp.log(1 + sp.exp(u * v)), 400.0, 2.0)
    check_smooth(sp.exp(u) / (sp.exp(u) + sp.exp(v) + sp.exp(w)), -1000.0, -1001.0, -999.0)
    check_smooth(u / v, 1e200, 1e180)
    check_smooth(sp.acosh(u) + sp.atan(v), 1e200, 1e100)
    check_smooth(sp.gamma(u + v) / sp.gamma(u), 180.0, 40.0)
    check_smooth(u + sp.log(sp.cosh(v)), 1.0, -900.0)


def test_log_one_plus_tiny():
    x = sp.symbols("x", real=True)
    output = sp.log(1 + x)
    check([x], output, [2e-18], 2e-18, [1.0])


def test_one_minus_erf_tail():
    x = sp.symbols("x", real=True)
    output = 1 - sp.erf(x)
    check([x], output, [7.0], 4.183825607779414e-23, [-5.9159629580030695e-22])


def test_log_normal_cdf_tail():
    z = sp.symbols("z", real=True)
    output = sp.log((1 + sp.erf(z / sp.sqrt(2))) / 2)
    check([z], output, [-12.0], -75.4106730015688, [12.082214175254284], rtol=1e-12)


def test_exp_minus_one_slope_far_left():
    x = sp.symbols("x", real=True)
    output = sp.exp(x) - 1
    check([x], output, [-45.0], -1.0, [2.8625185805493937e-20])


def test_sigmoid_slope_far_right():
    x = sp.symbols("x", real=True)
    output = 1 / (1 + sp.exp(-x))
    check([x], output, [45.0], 1.0, [2.8625185805493937e-20])


def test_other_cancellations():
    check_smooth(v * (1 - sp.exp(-u / w)), 1e-19, 2.0, 3.0)
    check_smooth(sp.log(1 - u * v), 1e-10, 1e-12)
    check_smooth(sp.tanh(u), 30.0)
    check_smooth(sp.log(sp.erfc(-u / sp.sqrt(2)) / 2), -10.0)
    check_smooth(sp.log(1 + sp.exp(-u)), 60.0)


def test_digamma_negative_argument():
    x = sp.symbols("x", real=True)
    output = sp.polygamma(0, x)
    check([x], output, [-18.25], 6.0729048656170495, [19.6858880982631], rtol=1e-12)


def test_bessel_order_one_at_zero():
    x = sp.symbols("x", real=True)
    output = [sp.besseli(1, x), sp.besselj(1, x)]
    check([x], output, [0.0], [0.0, 0.0], [[0.5, 0.5]], rtol=1e-12)


def test_elliptic_integrals_at_zero():
    m = sp.symbols("m", real=True)
    output = [sp.elliptic_k(m), sp.elliptic_e(m)]
    check(
        [m],
        output,
        [0.0],
        [1.5707963267948966, 1.5707963267948966],
        [[0.39269908169872414, -0.39269908169872414]],
        rtol=1e-12,
    )


def test_atan2_tiny_arguments():
    y, x = sp.symbols("y x", real=True)
    output = sp.atan2(y, x)
    check([y, x], output, [3e-170, -4e-170], 2.498091544796509, [-1.6e169, -1.2000000000000001e169])


def test_sec_csc_cot():
    x = sp.symbols("x", real=True)
    output = [sp.sec(x), sp.csc(x), sp.cot(x)]
    check(
        [x],
        output,
        [2.0],
        [-2.402997961722381, 1.0997501702946164, -0.45765755436028577],
        [[5.25064633769958, 0.503308973344342, -1.209450437063038]],
    )


def test_other_special_functions():
    check_smooth(sp.polygamma(1, u) + sp.erfinv(v), -3.25, 0.3)
    check_smooth(sp.fresnels(u) * sp.besselk(2, v), -1.5, 0.25)
    check_smooth(sp.acot(u) + sp.asech(v) + sp.coth(w), -2.0, 0.5, 0.1)
    check_smooth(sp.hyper([1, 2], [sp.Rational(7, 2)], u) + sp.Ei(v), 0.25, 2.0)


def test_python_keywords():
    a, b, c = sp.Symbol("lambda"), sp.Symbol("in"), sp.Symbol("None")
    output = a * b**2 - c
    check([a, b, c], output, [2.0, 3.0, 5.0], 13.0, [9.0, 12.0, -1.0])


def test_dummies_with_one_name():
    a, b = sp.Dummy("u"), sp.Dummy("u")
    output = a * b**2
    check([a, b], output, [2.0, 3.0], 18.0, [9.0, 12.0])


def test_one_name_two_assumptions():
    a, b = sp.Symbol("x"), sp.Symbol("x", real=True)
    output = a * b**2
    check([a, b], output, [2.0, 3.0], 18.0, [9.0, 12.0])


def test_names_of_functions_and_modules():
    a, b, c, d = sp.symbols("exp numpy np pi")
    output = sp.exp(a) * b + c * sp.pi + d
    check(
        [a, b, c, d],
        output,
        [0.5, 2.0, 3.0, 4.0],
        16.722220502169638,
        [3.2974425414002564, 1.6487212707001282, 3.141592653589793, 1.0],
    )


def test_dynamic_symbol_and_its_derivatives():
    t = sp.Symbol("t")
    q = sp.Function("q")(t)
    output = q.diff(t, 2) * sp.cos(q) - q.diff(t) ** 2 * sp.sin(q) + t * q
    check(
        [q, q.diff(t), q.diff(t, 2), t],
        output,
        [0.5, 2.0, -3.0, 7.0],
        -1.05044984008793,
        [4.927946368251118, -1.917702154416812, 0.8775825618903728, None],
    )


def test_other_symbol_names():
    names = [r"\alpha_{1}", "a b", 'it\'s "x"\n*/', "arg0", "x[0]", "", "θ"]
    inputs = [sp.Symbol(name) for name in names]
    output = sum(k * s**2 for k, s in enumerate(inputs))
    check(inputs, output, [1.0] * 7, 21.0, [2.0 * k for k in range(7)])


def test_integer_beyond_64_bits():
    x = sp.symbols("x", real=True)
    output = sp.factorial(25) * x + sp.log(10**30 + 1) * 10**24 * x**2
    check([x], output, [0.5], 2.5024993219120835e25, [8.458876283315236e25])


def test_rational_of_two_huge_integers():
    x = sp.symbols("x", real=True)
    output = sp.Rational(10**400 + 1, 3 * 10**399 + 7) * x ** sp.Rational(2, 3)
    check([x], output, [8.0], 13.333333333333334, [1.1111111111111112])


def test_integer_argument_negative_power():
    b, p = sp.symbols("b p", real=True)
    output = b**p
    check([b, p], output, [4, -2], 0.0625, [-0.03125, 0.08664339756999316])


def test_integer_argument_wraps_around():
    x = sp.symbols("x", real=True)
    output = x**5
    check([x], output, [100000], 1e25, [5e20])


def test_constant_entry_must_broadcast():
    x = sp.symbols("x", real=True)
    output = sp.Matrix([x**2, 4])
    check([x], output, [[3.0, 2.0]], [[9.0, 4.0], [4.0, 4.0]], [None])


def test_other_numbers():
    check([u], u * sp.Float("1.2345678901234567", 17), [1], 1.2345678901234567, [None], rtol=0)
    check([u], u / sp.Integer(10) ** 30 + 2**64 * u**-1, [2], 2.0**63, [-(2.0**62)])
    check([u], sp.Min(u, sp.oo) * sp.EulerGamma, [True], np.euler_gamma, [np.euler_gamma])


def test_product_with_one_zero():
    i, n = sp.symbols("i n", integer=True)
    x = sp.IndexedBase("x", shape=(n,))
    output = sp.Product(x[i], (i, 0, n - 1))
    check([x], output, [[1.5, 0.0, -2.0, 5.0]], 0.0, [[0.0, -15.0, 0.0, 0.0]])


def test_sum_over_neighbours():
    i, n = sp.symbols("i n", integer=True)
    x = sp.IndexedBase("x", shape=(n,))
    output = sp.Sum((x[i + 1] - x[i]) ** 2, (i, 0, n - 2))
    check([x], output, [[1.0, 4.0, 2.0, 7.0]], 38.0, [[-6.0, 10.0, -14.0, 10.0]])


def test_kronecker_delta_keeps_free_index():
    i, j, n = sp.symbols("i j n", integer=True)
    x = sp.IndexedBase("x", shape=(n,))
    output = sp.Sum(
        x[i] * sp.Sum(sp.KroneckerDelta(i, j + 1) * x[j] ** 2, (j, 0, n - 1)), (i, 0, n - 1)
    )
    check([x], output, [[2.0, 3.0, 5.0]], 57.0, [[12.0, 34.0, 9.0]])


def test_sum_with_reversed_bounds():
    x = sp.Symbol("x", real=True)
    k = sp.Symbol("k", integer=True)
    output = sp.Sum(x**k, (k, 4, 1))
    check([x], output, [2.0], 0.0, [0.0])


def test_trace_plus_a_constant():
    F = sp.MatrixSymbol("F", 2, 2)
    output = sp.Trace(F.T * F) - 2
    check([F], output, [[[1.0, 0.5], [-2.0, 3.0]]], 12.25, [[[2.0, 1.0], [-4.0, 6.0]]])


def test_trace_of_square_times_matrix():
    A, B = sp.MatrixSymbol("A", 2, 2), sp.MatrixSymbol("B", 2, 2)
    output = sp.Trace(A**2 * B)
    check(
        [A, B],
        output,
        [[[1.0, 2.0], [3.0, 5.0]], [[2.0, -1.0], [0.5, 4.0]]],
        126.0,
        [[[2.0, 21.0], [6.0, 38.0]], [[7.0, 18.0], [12.0, 31.0]]],
    )


def test_other_sums_and_products():
    i, j, n = sp.symbols("i j n", integer=True)
    x, M = sp.IndexedBase("x", shape=(n,)), sp.MatrixSymbol("M", 2, 2)
    check([x], sp.Product(x[i], (i, 0, n - 1)), [[0.0, 3.0, 0.0]], 0.0, [[0.0, 0.0, 0.0]])
    pairs = sp.Sum(x[i] * x[j], (j, 0, i - 1), (i, 0, n - 1))
    check([x], pairs, [[2.0, 3.0, 5.0]], 31.0, [[8.0, 7.0, 5.0]])
    check([u], sp.Product(u + i, (i, 3, 1)), [2.0], 1.0, [0.0])
    check([M], sp.Determinant(M) + 1, [[[1.0, 2.0], [2.0, 4.0]]], 1.0, [[[4, -2], [-2, 1]]])
