"""pandas code as its own reference."""

import contextlib
import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symgrad as sg
from symgrad import graph as g
from symgrad.backends import interpreter
from symgrad.derive.reverse import pullback
from symgrad.frontend.python.driver import read_call
from symgrad.frontend.python.inputs import Lessons

pd = pytest.importorskip("pandas")
df = pd.DataFrame(
    {
        "x": [1.0, 2.5, 4.0, np.nan, 3.0, 0.5],
        "y": [2.0, 1.0, 5.0, 4.0, 0.3, 1.7],
        "g": [1, 0, 1, 2, 0, 1],
        "s": list("uvuvwu"),
    },
    index=[3, 5, 0, 1, 4, 2],
)
other = pd.Series([1.0, 2.0, 3.0], [4, 3, 9])
START = pd.Series([0.6, -0.4], ["x", "y"])


@pytest.fixture(autouse=True)
def copy_on_write():
    is_old = pd.__version__ < "3"
    with pd.option_context("mode.copy_on_write", True) if is_old else contextlib.nullcontext():
        yield


def e(p):
    return p["x"] * df.x + np.sin(p.y * df.y)


def assigned(p):
    d = df.copy()
    same, d["e"] = d, e(p)
    d["f"] = d.e**2
    d["f"] += same["e"]
    twin = copy.deepcopy(d)
    twin["f"] = 0.0
    return d.groupby("s")["f"].mean() * len(d) * np.shape(same)[1] * ("e" in d)


def added_in_place(p):
    total = 0 * df.y
    same = total
    for name, weight in p.items():
        total += weight * df[name].iloc[::-1]
    return same * total


def by_groups(p):
    return sum(np.log(np.exp(d.e).sum() + 1) * k for k, d in df.assign(e=e(p)).groupby("g"))


def censored(p):
    ll = same = pd.Series(0.0, df.index)
    is_low = df.y < 2
    ll[is_low] = np.sin(p.x * df.y[is_low].to_numpy())
    before = ll.copy()
    ll[~is_low] = e(p)
    ll.loc[lambda s: s > 1.3] *= p.y
    return same + 2 * before


def written_in_part(p):
    d = df.copy()
    d.loc[3, "y"] = p.x
    d.loc[d.g == 1, "e"] = e(p)
    d.loc[d.y > 1.5, ["x", "y"]] *= p.y
    d.iat[1, 0] = p.x**2
    return d[["x", "y", "e"]]


def written_by_position(p):
    s, grown, weights = e(p), pd.Series(dtype=float), df.y.copy()
    at = s.iloc
    for k in range(1, 3):
        at[k] = at[k - 1] * p.y
        grown[k] = at[k]
    if p.x > 0:
        s[4] = p.y
    s[s < 0] = 0.0
    weights[s > 0.1] = 7.0
    return s * weights + grown.sum()


def in_text(p):
    c, group = p.x, 1  # noqa: F841
    d = df.assign(e=e(p)).query("g == @group and s != 'a@b'")
    return d.eval("(y - @c*exp(e))**2") + len(df.query("g > @group")) + d.query("e > @c").e.sum()


def table(p):
    return pd.DataFrame({"e": e(p), "f": np.exp(p.y * df.y), "g": df.g})


def gappy(p):
    return e(p).sort_index().reindex([-1, 0, 0.5, 1, 2, 3, 4.5, 5, 9])


WORKING = [
    censored,
    written_in_part,
    written_by_position,
    in_text,
    lambda p: table(p).drop_duplicates("g", keep="last", ignore_index=True),
    lambda p: table(p).sort_values(["g", "e"], ascending=[True, False]),
    lambda p: table(p).nsmallest(2, "e").f * e(p).nlargest(3).sum() * e(p).idxmax(),
    lambda p: e(p).rank() * e(p) + (p.x * df.g).drop_duplicates().sum(),
    lambda p: table(p).assign(c=0.1).corr(),
    lambda p: table(p).assign(s=df.s).cov(6, numeric_only=True),
    lambda p: table(p).cov() * e(p).autocorr(2),
    lambda p: table(p).skew() + table(p).kurtosis() + e(p).groupby(df.g).skew()[1],
    lambda p: [e(p)[:2].skew(), e(p).kurt(), (p.x * df.y**0).skew(), e(p).rolling(3).skew()[0]],
    lambda p: pd.concat(
        [getattr(gappy(p).expanding(2), how)() for how in ("sum", "min", "median")]
    ),
    lambda p: table(p).expanding().mean() + table(p).expanding().std(ddof=0),
    lambda p: table(p).expanding()["e"].var() + table(p).expanding()[["f"]].max().f,
    lambda p: gappy(p).interpolate() + gappy(p).interpolate("index", limit_area="inside"),
    lambda p: table(p).reindex(range(-1, 8)).interpolate(limit=1, limit_direction="both"),
    lambda p: gappy(p).ewm(halflife=p.x, min_periods=2).mean() + gappy(p).ewm(2).mean(),
    lambda p: df.x.ewm(alpha=p.x, adjust=False).mean(),
    lambda p: table(p).ewm(span=3, adjust=False, ignore_na=True).mean(),
    lambda p: df.assign(e=e(p)).pivot_table("e", "g", "s"),
    lambda p: df.assign(e=e(p)).pivot_table(["e", "y"], "s", "g", "std", fill_value=2),
    lambda p: pd.to_numeric(e(p), errors="coerce").sample(4, replace=True, random_state=0),
    assigned,
    added_in_place,
    by_groups,
    lambda p: p.iloc[0] ** 2 * p[1:].sum() * p.at["y"] * dict(p)["x"] * p.to_dict()["y"],
    lambda p: df[["y", "x"]] @ p + df[["y", "x"]].dot(p**2),
    lambda p: (df[["y", "x"]] * p).sum(axis=1) + (df[["y", "g"]] * p.x).mean().sum(),
    lambda p: df[["x", "y"]].mul(e(p), axis=0).T.std(),
    lambda p: e(p)[1:] * e(p).loc[df.g == 1] + e(p).loc[4] + e(p)[5],
    lambda p: e(p)[e(p) > 0.5],
    lambda p: e(p) * other,
    lambda p: np.concatenate([e(p), other]) * np.column_stack([p.x * df.y, df[["g"]] * p.y]).sum(),
    lambda p: e(p).rsub(other, fill_value=1),
    lambda p: e(p).shift(2, fill_value=1) + e(p).diff(),
    lambda p: e(p).sort_index().shift(-1),
    lambda p: e(p).cumsum() + np.cumprod(e(p)) + e(p).cummax(),
    lambda p: e(p).dropna(),
    lambda p: e(p).ffill() + e(p).fillna(p.x) + df.x.fillna(p.y) + e(p).isna(),
    lambda p: e(p).where(df.y > 1, 0) + df.y.mask(e(p) > 1, e(p) ** 2),
    lambda p: e(p).clip(df.x - 1, 1.5) + np.clip(e(p), 0, 1) + e(p).abs(),
    lambda p: e(p).median() + e(p).quantile([0.3, 0.9]) * e(p).count() + np.median(p.x * df.y),
    lambda p: e(p).corr(df.y) + e(p).cov(other) + np.std(e(p)) + e(p).var() + np.max(e(p)),
    lambda p: e(p).groupby(df.g).sum() + e(p).groupby(df.g).median(),
    lambda p: e(p).groupby(df.s).transform("mean") + e(p).groupby(df.g).cumsum(),
    lambda p: e(p).groupby(df.g).diff(),
    lambda p: e(p).groupby([df.g, df.s]).max().unstack(),
    lambda p: e(p).groupby(df.s).apply(lambda own: (own**2).sum()),
    lambda p: df.assign(e=e(p)).groupby("s", as_index=False).mean()[["e", "g", "y"]],
    lambda p: df.assign(e=e(p)).groupby("g").agg(a=("e", "std"), n=("e", "size")),
    lambda p: df.assign(e=e(p)).groupby("g").agg({"e": ["sum", "count"], "y": "first"}),
    lambda p: df.assign(e=e(p), f=lambda d: d.e * d.y).sort_values("y").f,
    lambda p: e(p).rolling(3, min_periods=2, center=True).mean(),
    lambda p: df.g.map({0: 0, 1: p.x}) + df.s.map(pd.Series(p.values, ["v", "u"])),
    lambda p: df.apply(lambda row: p.x * row.y, axis=1) + e(p).apply(np.exp),
    lambda p: [row.e * row.y for row in df.assign(e=e(p)).itertuples()],
    lambda p: [row["e"] * row.g for _, row in df.assign(e=e(p)).iterrows()],
    lambda p: pd.concat([e(p).rename("e"), other, p.x * df.y], axis=1)[["y", "e"]],
    lambda p: df.merge(pd.DataFrame({"g": [1, 0], "u": p.to_numpy()}), on="g", how="left").u,
    lambda p: df.assign(e=e(p)).dropna().reset_index().pivot(index="index", columns="s").e.sum(),
]


@pytest.mark.parametrize("code", WORKING, ids=lambda code: code.__code__.co_firstlineno)
def test_what_is_read_at_one_point_agrees_with_pandas_at_another(code):
    traced = read_call(code, [START], {}, [0], Lessons())
    [output], [node], at = traced.outputs, traced.wrt[0].nodes, START * [1.02, 0.97]
    run = lambda p: np.asarray(code(p), float)
    expected = run(at)
    is_finite, line = np.isfinite(expected), np.array([1.0, 0.7])
    weights = np.random.default_rng(0).uniform(1, 2, expected.shape)
    term = g.select(g.element(g.data(is_finite)), g.element(output) * g.element(g.data(weights)), 0)
    [gradient] = pullback([g.reduce("sum", g.axes(output.shape), term)], [g.ONE], [node])
    inputs = {x: traced.reading.values[x] for x in traced.reading.inputs} | {node: at.to_numpy()}
    value, slope, failed = interpreter.evaluate([output, gradient, traced.reading.failed], inputs)
    assert not failed and is_finite.any()
    assert_allclose(value, expected, 1e-12, strict=True)
    change = (run(at + 1e-6 * line) - run(at - 1e-6 * line)) / 2e-6
    assert_allclose(slope @ line, np.sum(weights * change, where=is_finite), 1e-6)


def stale_groups(p):
    d = df.copy()
    groups, d["y"] = d.groupby("g"), e(p)
    return groups.y.sum()


def written_outside(p):
    other[3] = p.x


REFUSED = [
    stale_groups,
    written_outside,
    lambda p: e(p).sort_values(key=abs),
    lambda p: e(p).ewm(1).std(),
    lambda p: e(p).interpolate("index"),
    lambda p: table(p).corr("spearman"),
    lambda p: table(p).pivot_table("f", "e"),
    lambda p: e(p).sum(skipna=False),
    lambda p: e(p).map({1.0: 2.0}),
    lambda p: e(p).is_monotonic_increasing * p.x,
    lambda p: e(p).groupby(df.g).first(),
    lambda p: e(p).groupby(df.g).agg("last"),
    lambda p: e(p).groupby(df.g).agg(np.sum),
    lambda p: df.y.groupby(e(p)).sum(),
    lambda p: pd.eval("p * 2"),
    lambda p: df.assign(e=e(p)).groupby(pd.Grouper(key="e")).y.transform("sum"),
    lambda p: df.assign(y=e(p)).merge(df).x,
    lambda p: df.assign(e=e(p)).set_index("e").y,
    lambda p: df.assign(e=e(p)).query("e > 1 & y > 1").y,
    lambda p: df.assign(e=e(p)).values[:, 0],
    lambda p: pd.Series(p.values, dtype="float32"),
]


@pytest.mark.parametrize("code", REFUSED, ids=lambda code: code.__code__.co_firstlineno)
def test_what_looks_at_the_numbers_is_refused(code):
    with pytest.raises(sg.DerivativeError, match="test_pandas"):
        read_call(code, [START], {}, [0], Lessons())


def test_a_frame_may_be_edited_between_calls():
    d = df.copy()
    code = lambda b: (np.exp(b * d.x).groupby(d.g).mean() ** 2).dropna().iloc[1:].sum()
    both = sg.value_and_grad(code)
    for row, column, value in (3, "x", 1.0), (1, "x", 0.7), (0, "g", 0):
        d.loc[row, column] = value
        slope = (code(0.3 + 1e-6) - code(0.3 - 1e-6)) / 2e-6
        assert_allclose(both(0.3), (code(0.3), slope), 1e-7)


def test_an_order_is_read_again_when_it_changes():
    code = lambda b: np.sin(b * df.y).nlargest(2).sum()
    both = sg.value_and_grad(code)
    for b in 0.1, 0.11, 0.12, 1.0:
        slope = (code(b + 1e-6) - code(b - 1e-6)) / 2e-6
        assert_allclose(both(b), (code(b), slope), 1e-7)


def test_a_frame_from_outside_gets_its_columns_as_numbers():
    d = df.copy()

    def code(b):
        d["y"] = d.y * b
        d["e"] = d["y"] ** 2
        d.loc[d.g == 2, "x"] = b
        return d.e.sum()

    slope = sg.grad(code)
    assert_allclose([slope(2.0), slope(3.0)], np.array([4, 24]) * (df.y**2).sum())
    pd.testing.assert_frame_equal(d, df.fillna(3.0).assign(y=6 * df.y, e=36 * df.y**2))


def _by_values(a):
    view = (s := a * pd.Series([1.0, 2])).values
    s[0] = 0
    return view.sum()


def _of_a_column(a):
    view = (d := pd.DataFrame({"x": a * pd.Series([1.0, 2])}))["x"].to_numpy()
    d.loc[0, "x"] = 0
    return view.sum()


def _of_constants(a):
    view = np.asarray(s := pd.Series([1.0, 2]))
    s.iloc[0] = a
    return view.sum()


@pytest.mark.parametrize("f", [_by_values, _of_a_column, _of_constants])
def test_a_write_behind_a_view_is_refused(f):
    with pytest.raises(sg.DerivativeError, match=r"view|copy_on_write"):
        sg.grad(f)(2.0)
