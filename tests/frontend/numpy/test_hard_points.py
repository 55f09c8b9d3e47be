"""Small inputs of kinds that differentiation tools get wrong: repeats, ties, zeros, infinities."""

import numpy as np
import pytest

import symgrad as sg

inf, nan = np.inf, np.nan
CASES = {}


def case(x, value, grad, rtol=1e-13):
    def register(code):
        CASES[code.__name__] = code, np.array(x, float), value, grad, rtol
        return code

    return register


@case([1.5, -2, 3, 0.5], 86.5, [6, 0, 54, 4])
def a_repeated_index_adds_every_use(x):
    return np.sum(x[np.array([2, 0, 2, -1, 2])] ** 2 * np.array([1.0, 2.0, 3.0, 4.0, 5.0]))


@case([[1, 2, 3], [4, 5, 6]], 145, [[0, 0, 81], [48, 0, 0]])
def a_repeated_pair_of_indices_adds_every_use(x):
    return np.sum(x[np.array([0, 1, 0, 0]), np.array([2, 0, 2, -1])] ** 3)


@case([1, 2, 3], 23, [0, 10, 1])
def only_the_last_value_set_counts(x):
    return np.sum(sg.zeros(2).at[[0, 1, 0]].set(x) * [1, 10])


@case([2, 3, 5, 7], 6, [3, 2, 0, 0])
def an_empty_stepped_slice_contributes_nothing(x):
    return np.sum(x[2:2:2] ** 2) + np.sum(x[3:1]) + x[0] * x[1]


@case([[2, 3], [5, 7]], 7, [[1, 0], [1, 0]])
def empty_products_and_running_sums_have_gradients(x):
    none = x[:, :0]
    return np.sum(np.prod(none, axis=1) * x[:, 0]) + np.sum(np.cumsum(none, axis=-1))


@case([[2, 3], [5, 7]], 2, [[1, 0], [0, 0]])
def an_empty_matrix_product_is_zero(x):
    return np.sum(x[:, :0] @ x[:0]) + np.sum(np.concatenate([x[0, 2:], x[0, :1]]))


@case([-3, 0, 4], -0.45482255552043754, [2, 2, 2.386294361119891])
def the_discarded_side_of_where_does_not_leak(x):
    return np.sum(np.where(x > 0, x * np.log(x), 2 * x))


@case([1.5, nan, -2], 6.25, [3, 0, -4])
def where_masks_missing_data(x):
    return np.sum(np.where(np.isnan(x), 0.0, x**2))


@case([1.5, nan, -2], 6.25, [3, 0, -4])
def nansum_masks_missing_data(x):
    return np.nansum(x**2)


@case([-1, 0, 4], 2, [0, 0, 0.25])
def a_boolean_factor_is_a_mask(x):
    return np.sum((x > 0) * np.sqrt(x))


@case([-1, 0, 4], 9, [1, 0, 0.25])
def select_and_piecewise_do_not_leak(x):
    return np.sum(np.select([x > 0, x < 0], [np.sqrt(x), -1 / x], 6))


@case([[4, -1], [16, 1]], 7, [[0.25, 0], [0.125, 0.5]])
def tril_does_not_leak(x):
    return np.sum(np.tril(np.sqrt(x)))


@case([-1, 4], 5, [0, 0.25])
def an_overwritten_or_unread_entry_does_not_leak(x):
    return (np.sum(np.sqrt(x).at[0].set(6)) + np.sum(np.sqrt(x)[1:])) / 2


@case([3, 0, 2, 0, 7], 3, [1, 24, 0, 0, 0])
def a_running_product_passes_zeros(x):
    return np.sum(np.cumprod(x) * np.array([1.0, 2.0, 3.0, 4.0, 5.0]))


@case([[3, 0, 2], [0, 5, 0]], 0, [[0, 6, 0], [0, 0, 0]])
def a_product_with_zeros_is_exact(x):
    return np.sum(np.prod(x, axis=1))


@case([[4, 4, 1, 4], [0, 2, 2, -1]], 26, [[2, 2, 0, 2], [0, 0.5, 0.5, 0]])
def tied_maxima_share(x):
    return np.sum(np.max(x, axis=1) * np.array([6.0, 1.0]))


@case([[1, 4], [1, 1]], 3, [[-1 / 3, 1], [-1 / 3, -1 / 3]])
def ties_share_over_several_axes(x):
    return np.ptp(x)


@case([-4, -1, 0.5, 2, 3], 2.5, [0, 0.5, 1, 0.5, 0])
def clip_shares_at_both_bounds(x):
    return np.sum(np.clip(x, -1.0, 2.0))


@case([-2, 2, 1], 2, [-0.5, 0.5, 0])
def ties_in_the_largest_size_share(x):
    return np.linalg.norm(x, np.inf)


@case([3, 9, -1, 4], 9429, [10, 1000, 1, 100])
def sort_sends_gradients_home(x):
    return np.sum(np.sort(x) * np.array([1.0, 10.0, 100.0, 1000.0]))


@case([2, nan, 1, 2], 221, [10, 0, 1, 100])
def sort_is_stable_and_puts_nan_last(x):
    return np.sum(np.sort(x)[:3] * np.array([1.0, 10.0, 100.0]))


@case([1, 1, 1], 1, [1, 0, 0])
def a_squared_norm_is_smooth_at_zero(x):
    return np.linalg.norm(x - 1) ** 2 + x[0]


@case([[0, 0], [3, 4]], 5, [[0, 0], [0.6, 0.8]])
def a_norm_has_slope_zero_at_zero(x):
    return np.sum(np.linalg.norm(x, axis=1))


@case([0, 0], 0, [0, 0])
def every_norm_has_slope_zero_at_zero(x):
    return sum(np.linalg.norm(x, order) for order in (1, 1.5, 3, np.inf))


@case([2.5] * 4, 2.5, [0.25] * 4)
def the_deviation_of_equal_numbers_has_slope_zero(x):
    return np.std(x) + np.mean(x)


@case([[0.1] * 3, [0.7] * 3], 0, np.zeros((2, 3)))
def equal_numbers_have_no_spread_even_if_their_sum_rounds(x):
    return np.sum(np.std(x, axis=1) + np.nanstd(x, axis=1) + np.var(x, axis=1, ddof=1))


@case([-inf, -inf, 1.5], 1.5, [0, 0, 1])
def logaddexp_of_two_minus_infinities_has_zero_gradient(x):
    return np.logaddexp(np.logaddexp(x[0], x[1]), x[2])


@case([[-inf, -inf], [-inf, 1.5]], 1.5, [[0, 0], [0, 1]])
def logsumexp_of_minus_infinities_has_zero_gradient(x):
    return sg.logsumexp(sg.logsumexp(x, axis=1))


@case([1, inf, -inf], inf, [0, 1, 0])
def logsumexp_follows_plus_infinity(x):
    return sg.logsumexp(x)


@case([1000, 1000, -inf], 0.5, [0.25, -0.25, 0])
def softmax_survives_large_and_infinite_logits(x):
    return sg.softmax(x)[0]


@case([0, -2000], -2000, [-1, 1])
def the_logarithm_of_softmax_does_not_underflow(x):
    return np.log(sg.softmax(x))[1]


@case([[1, 2], [3, 5]], 103, [[14, 1], [5, 23]])
def einsum_takes_an_index_twice_in_one_operand(x):
    return np.einsum("ii,ij->", x, x) + 10 * np.einsum("ii->", x)


@case([[1], [-2], [4]], 1113, [[190], [-212], [718]])
def axes_of_length_one_are_summed_over(x):
    return np.sum((x * x.T + x * np.array([[1.0, 2.0, 3.0]])) ** 2)


@case([[1, 2, 3], [-4, 5, 0.5]], 170.75, [[11, 33, 27], [6, 23, 12]])
def cumsum_takes_a_negative_axis_or_none(x):
    return np.sum(np.cumsum(x, axis=-2) ** 2) + np.sum(np.cumsum(x) * np.arange(6.0))


@case([0, 1, 2, 3], 41, [10, 15, 20, 0])
def interp_on_a_knot_has_the_mean_slope_of_its_segments(x):
    return np.sum(np.interp(x, [0, 1, 2], [-9, 1, 21])) + 7


@pytest.mark.parametrize("is_fixed", [True, False], ids=["fixed", "named"])
@pytest.mark.parametrize("name", CASES)
def test_that(name, is_fixed):
    code, x, value, grad, rtol = CASES[name]
    shape = x.shape if is_fixed else tuple(1 if n == 1 else f"n{n}" for n in x.shape)
    result = sg.trace(code, x=shape).value_and_grad()(x)
    np.testing.assert_allclose(result[0], value, rtol)
    np.testing.assert_allclose(result[1], grad, rtol)


@pytest.mark.parametrize(
    ("code", "hessian"),
    [
        (lambda x: np.linalg.norm(x) ** 2, 2 * np.eye(2)),
        (lambda x: np.sum(np.linalg.norm(x[None], axis=1) ** 2), 2 * np.eye(2)),
        (lambda x: np.std(x) ** 2, [[0.5, -0.5], [-0.5, 0.5]]),
        (lambda x: np.prod(x), [[0, 1], [1, 0]]),
        (lambda x: np.cumprod(x)[-1], [[0, 1], [1, 0]]),
    ],
)
def test_second_derivatives_at_zero_are_exact(code, hessian):
    np.testing.assert_array_equal(sg.trace(code, x="n").hessian()([0, 0]), hessian)
