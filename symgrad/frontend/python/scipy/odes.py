"""SciPy's `solve_ivp` and `odeint`. What stands for them is read, as the user's code is."""

from __future__ import annotations

import functools
import warnings
from typing import Any

import numpy as np

from symgrad import graph as g
from symgrad.frontend.array import Array
from symgrad.frontend.python.deferred import DeferredList, Ragged
from symgrad.frontend.python.library import rule
from symgrad.frontend.python.native import Deferred, concrete
from symgrad.frontend.python.reading import Reading
from symgrad.frontend.python.substitutes import stands_for
from symgrad.frontend.solvers.odes import solutions
from symgrad.frontend.solvers.odes.solutions import Solution
from symgrad.frontend.solvers.odes.steps import STEP_TOO_SMALL, TOO_MANY_STEPS

_MESSAGES = {
    0: "The solver successfully reached the end of the integration interval.",
    1: "A termination event occurred.",
    -1: "Required step size is less than spacing between numbers.",
}
_ODEINT_MESSAGES = {
    0: "Integration successful.",
    STEP_TOO_SMALL: "Repeated error test failures (internal error).",
    TOO_MANY_STEPS: "Excess work done on this call (perhaps wrong Dfun type).",
}
#: LSODA's default. Its order goes up to 12, so ours may need many times its steps.
_MXSTEP, _MORE_STEPS = 500, 200


def _with_reading(code: Any) -> Any:
    """The code is not read but run, and gets the reading as its first argument."""
    return rule(code, always=True)(code)


@stands_for("scipy.integrate.solve_ivp")
def _solve_ivp(
    fun: Any,
    t_span: Any,
    y0: Any,
    method: Any = "RK45",
    t_eval: Any = None,
    dense_output: bool = False,
    events: Any = None,
    vectorized: bool = False,
    args: Any = None,
    **options: Any,
) -> Any:
    name = solutions.method_name(method if isinstance(method, str) else str(method))
    if name is None:
        raise ValueError(f"`method` must be one of {list(solutions.METHODS)} or their classes.")
    t0, tf = t_span
    if args is not None and not isinstance(args, tuple | list) and not np.ndim(args):
        raise TypeError("Supplied 'args' cannot be unpacked. Please supply `args` as a tuple.")
    given = () if args is None else tuple(args)
    y0 = np.asarray(y0)
    if y0.ndim != 1:
        raise ValueError("`y0` must be 1-dimensional.")
    if not np.all(np.isfinite(y0)):
        raise ValueError("All components of the initial state `y0` must be finite.")
    if t_eval is not None:
        t_eval = np.asarray(t_eval)
        if t_eval.ndim != 1:
            raise ValueError("`t_eval` must be 1-dimensional.")
        if np.any(t_eval < np.minimum(t0, tf)) | np.any(t_eval > np.maximum(t0, tf)):
            raise ValueError("Values in `t_eval` are not within `t_span`.")
        if (tf != t0) & np.any(np.diff(t_eval) * np.sign(tf - t0) <= 0):
            raise ValueError("Values in `t_eval` are not properly sorted.")
    rtol, atol = options.get("rtol", 1e-3), np.asarray(options.get("atol", 1e-6))
    first, longest = options.get("first_step"), options.get("max_step", np.inf)
    if np.any(atol < 0):
        raise ValueError("`atol` must be positive.")
    if longest <= 0:
        raise ValueError("`max_step` must be positive.")
    if first is not None and not 0 < first <= abs(tf - t0):
        raise ValueError("`first_step` must be positive, and not exceed the bounds.")

    # A complex unknown is two real ones.
    n, is_complex = len(y0), np.iscomplexobj(y0)
    split = (lambda z: _parts(z, n)) if is_complex else np.asarray
    joined = (lambda y: y[:n] + 1j * y[n:]) if is_complex else (lambda y: y)
    atol = np.tile(atol, 2) if is_complex and atol.size > 1 else atol

    def slopes(t: Any, y: Any) -> Any:
        if vectorized:
            return split(np.ravel(np.asarray(fun(t, joined(y)[:, None], *given))))
        return split(fun(t, joined(y), *given))

    tests = [] if events is None else [events] if callable(events) else list(events)
    terminal = [getattr(test, "terminal", None) or 0 for test in tests]
    if any(count < 0 or count != int(count) for count in terminal):
        raise ValueError("The `terminal` attribute of each event must be a boolean or a count.")
    directions = [int(np.sign(getattr(test, "direction", 0))) for test in tests]

    def signs(t: Any, y: Any) -> Any:
        return tuple([np.asarray(test(t, joined(y), *given)) for test in tests])

    limits = 0.0 if first is None else first, longest, np.inf, np.zeros(0)
    given_band = [options.get(key) for key in ("lband", "uband", "jac_sparsity")]
    hints = _hints(n, *[None] * 3 if is_complex else given_band)
    ivp = solutions.problem(
        name, slopes, signs, t0, tf, split(y0), rtol, atol, *limits, hints=hints
    )
    found = solutions.solve(ivp, t_eval, tuple(directions), tuple([int(n) for n in terminal]))
    _probe(found, slopes, signs)
    result = _result(found, t_eval is not None, events is not None, is_complex)
    if dense_output:
        result["sol"] = lambda t: joined(found.dense(np.asarray(t)))
        result["sol"].t_min = np.minimum(t0, found.last_time())
        result["sol"].t_max = np.maximum(t0, found.last_time())
    return result


def _parts(z: Any, n: Any) -> Any:
    z = np.broadcast_to(np.asarray(z), n)
    return np.concatenate([np.real(z), np.imag(z)])


@_with_reading
def _hints(r: Reading, n: Any, below: Any, above: Any, pattern: Any) -> solutions.Hints:
    """What the function captures, such as a matrix or the edges of a network, keeps its zeros."""
    known = lambda: {x: r.values[x] for x in r.inputs if x not in r.changing_inputs}
    below, above, pattern = concrete(r, (below, above, pattern), "the pattern of the Jacobian")
    if type(n) is not int or (pattern is not None and np.shape(pattern) != (n, n)):
        return solutions.Hints(known)
    if (half := max([-1, *(int(own) for own in (below, above) if own is not None)])) >= 0:
        from scipy.sparse import diags_array

        offsets = range(-min(half, n - 1), min(half + 1, n))
        pattern = diags_array([1.0] * len(offsets), offsets=offsets, shape=(n, n))
    return solutions.Hints(known, pattern)


def _probe(found: Solution, *codes: Any) -> None:
    """Where the user's code would raise, the solver sees NaN, and so fails just before."""
    if found.may_raise() and found.status() < 0:
        for t, y in found.around_end():
            for code in codes:
                code(t, y)


@_with_reading
def _result(
    r: Reading, found: Solution, has_times: bool, has_events: bool, is_complex: bool
) -> Any:
    from scipy.integrate._ivp.ivp import OdeResult

    r.solves += 1
    status = found.status()._node
    status = g.select(status < 0, -1, status)
    steps = found.outputs if has_times else functools.partial(found.steps, r.place)
    result = r.heap.born(OdeResult(sol=None, t_events=None, y_events=None))
    for k, name in enumerate("ty"):
        result[name] = _rows(r, f"sol.{name}", steps, k, is_complex, axis=k)
        if has_events:
            each = [functools.partial(found.events, e) for e in range(len(found.terminal))]
            rows = [_rows(r, f"sol.{name}_events", own, k, is_complex) for own in each]
            result[f"{name}_events"] = DeferredList(r, rows)
        if has_times:
            result[name] = _mostly_whole(r, found, result[name])
    _, calls, jacobians = (r.lowered(count[-1]) for count in found.counts())
    result.update(nfev=calls, njev=jacobians, nlu=r.call(np.multiply, 2, jacobians))
    result.update(status=r.lowered(Array(status)), success=r.lowered(Array(status >= 0)))
    result["message"] = Deferred(r, lambda: _MESSAGES[int(r.assumed(status, "the message"))])
    return result


def _rows(r: Reading, name: str, source: Any, k: int, is_complex: bool, axis: int = 0) -> Ragged:
    """The times, or with a `k` of 1 the states."""
    count, first, last = source()

    def taken(pair: tuple[Array, Array]) -> Any:
        own, n = pair[k], pair[1].shape[-1] // 2
        return own[..., :n] + 1j * own[..., n:] if k and is_complex else own

    return Ragged(r, name, count, lambda n: taken(first(n)), lambda: taken(last()), axis)


def _mostly_whole(r: Reading, found: Solution, rows: Ragged) -> Deferred:
    """All of `t_eval` is assumed, unless an event may cut it short or the solve has failed."""
    if r.is_literal or (any(found.terminal) and not r.is_abstract):
        return rows
    length = found.count_asked()
    array = rows.first(None)  # type: ignore[arg-type]
    array = r.lowered(array.T if rows.axis else array)

    def whole() -> Any:
        # A traced function cannot return less after a failure. It has NaN there.
        r.assume((rows.count >= length) | (g.boolean(r.is_abstract) & (found.status()._node < 0)))
        return array

    return Deferred(r, whole)


@stands_for("scipy.integrate.odeint")
def _odeint(
    func: Any,
    y0: Any,
    t: Any,
    args: Any = (),
    Dfun: Any = None,
    col_deriv: Any = 0,
    full_output: Any = 0,
    ml: Any = None,
    mu: Any = None,
    rtol: Any = None,
    atol: Any = None,
    tcrit: Any = None,
    h0: Any = 0.0,
    hmax: Any = 0.0,
    hmin: Any = 0.0,
    ixpr: Any = 0,
    mxstep: Any = 0,
    mxhnil: Any = 0,
    mxordn: Any = 12,
    mxords: Any = 5,
    printmessg: Any = 0,
    tfirst: bool = False,
) -> Any:
    t, y0 = np.asarray(t), np.atleast_1d(np.asarray(y0))
    if t.ndim != 1:
        raise ValueError("Output times t must be one-dimensional.")
    if np.any(np.diff(t) < 0) & np.any(np.diff(t) > 0):
        raise ValueError(
            "The values in t must be monotonically increasing or monotonically decreasing; "
            "repeated values are allowed."
        )
    if y0.ndim != 1:
        raise ValueError("Initial condition y0 must be one-dimensional.")
    if not isinstance(args, tuple):
        raise TypeError("Extra arguments must be in a tuple.")

    def slopes(t: Any, y: Any) -> Any:
        return np.asarray(func(t, y, *args) if tfirst else func(y, t, *args))

    tolerances = [1.49012e-8 if own is None else own for own in (rtol, atol)]
    most = mxstep if 0 < mxstep < _MXSTEP else _MORE_STEPS * max(mxstep, _MXSTEP)
    limits = abs(h0), hmax if hmax > 0 else np.inf, most, np.asarray([] if tcrit is None else tcrit)
    problem: Any = "LSODA", slopes, None, t[0], t[-1], y0, *tolerances, *limits
    ivp = solutions.problem(*problem, hints=_hints(len(y0), ml, mu, None))
    found = solutions.solve(ivp, t, (), ())
    _probe(found, slopes)
    y, report = _odeint_result(found, bool(printmessg))
    return (y, report) if full_output else y


@_with_reading
def _odeint_result(r: Reading, found: Solution, always_warns: bool) -> Any:
    from scipy.integrate import ODEintWarning

    r.solves += 1
    status = found.status()._node
    message = Deferred(r, lambda: _ODEINT_MESSAGES[int(r.assumed(status, "the message"))])
    if not r.is_abstract and (always_warns or (r.is_literal and r.assumed(status, "a failure"))):
        r.call(warnings.warn, message.whole(), ODEintWarning)
    elif not r.is_abstract:
        r.assume(g.equal(status, 0))
    counts = [r.lowered(count[1:-1]) for count in found.counts()]
    report = r.heap.born({"message": message, **dict(zip(["nst", "nfe", "nje"], counts))})
    return r.lowered(found.outputs()[1](None)[1]), report
