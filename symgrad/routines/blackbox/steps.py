"""The slopes of a function of one number that can only be called, with a search for the step.

`slopes` tries one thing after another, each on the outputs that are still open.

`scipy.differentiate.derivative` cannot do this: it has to be given a first step that suits the
function and a side that is inside the domain, and it only ever shrinks the step, into the noise.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from symgrad.routines.blackbox.ladder import EPSILON, FAIR, LEAST, Fits, Function, Ladder

#: An output is constant if it has not moved at this share of max(|x|, 1).
FAR = 0.125
#: Estimated relative errors: one that needs no survey, the largest that is returned, and the
#: largest that is worth refining.
TIGHT, _LOOSE, _PROMISING = 1e-7, 1e-3, 0.1
#: An input below this may be the remains of a 0, and says nothing about the function's scale.
TINY = 1e-9
#: The rungs that a survey skips.
_STRIDE = 6
#: An error is harmless below this share of the steepest slope within reach, of any output.
_NEGLIGIBLE = 1e-5
#: Outputs within this factor of the largest are alike, such as the points of a curve. No search is
#: made for one whose error is below that share of the steepest slope.
ALIKE, SLIGHT = 1e3, 3e-9


class NoSlopeError(Exception):
    """No step gives a slope that can be trusted."""


@np.errstate(all="ignore")
def slopes(function: Function, x: float, swing: Callable[[], np.ndarray]) -> np.ndarray:
    """The slope of each output. At a kink it is the mean of both sides, and at an edge one side's.

    `swing` says how much each output changes with the other entries of a gradient.
    """
    if not math.isfinite(x):
        return np.full_like(function(x), np.nan)
    ladder = Ladder(function, x, swing)
    found = np.full(len(ladder.centre), np.nan)
    is_open = np.isfinite(ladder.centre)
    for attempt in (_near, _constant, _central, _negligible, _one_sided):
        if is_open.any():
            slope, is_sure = attempt(ladder, is_open)
            found, is_open = np.where(is_open & is_sure, slope, found), is_open & ~is_sure
    if is_open.any():
        raise NoSlopeError(_estimates(ladder.fits().trusted(), int(is_open.argmax())))
    return found


def _estimates(fits: Fits, k: int) -> str:
    best = fits.best(fits.share)
    both = best, fits.best(fits.share, ~fits.agrees(best))
    texts = [f"{own.slope[k]:.4g} ± {own.error[k]:.1g}" for own in both if own.share[k] < 0.2]
    return f"the steps give {' or '.join(texts) or 'no steady estimate'}"


def _near(ladder: Ladder, is_open: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From the first steps and their neighbours, for a function that is smooth and accurate."""
    x, unit = ladder.x, ladder.unit
    ladder.add([0, -1])
    if abs(x) <= TINY:
        ladder.add([unit, unit - 1] if x else map(ladder.rung, (1e-11, 1e-20)))
    for is_last in (False, False, True):
        fits = ladder.fits()
        # Tiny steps miss terms that are lost in rounding, as in exp(x) - 1 + x: larger ones decide.
        wide = fits.best(fits.share, fits.low >= (unit - 3 if abs(x) <= TINY else -3))
        own = fits.best(fits.share, fits.high <= 0)
        best = Fits(*[np.where(wide.share < _PROMISING, a, b) for a, b in zip(wide, own)])
        is_sure = best.share <= TIGHT
        steepest = abs(best.slope[is_sure]).max(initial=0)
        is_alike = ALIKE * ladder.rounding >= ladder.rounding[is_open].max()
        is_sure |= is_alike & (best.error < SLIGHT * steepest)
        is_close = is_open & ~is_sure & (best.share < _PROMISING)
        is_rounding = best.error * ladder.step(best.low) < 30 * ladder.rounding
        if is_last or not ladder.add(np.where(is_rounding, best.high + 1, best.low - 1)[is_close]):
            break
    return best.slope, is_sure


def _constant(ladder: Ladder, is_open: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Outputs that do not move, even far away. Around 0 there is no saying how far that is."""

    def is_still() -> np.ndarray:
        return np.sum([ladder.rises(rung) for rung in ladder.samples], 0) == 0

    if (is_still() & is_open).any():
        ladder.add([ladder.rung(FAR * max(abs(ladder.x), 1))])
    for step in () if ladder.x else (1e6, 1e12, 1e18):
        if is_still().all() and np.isfinite(ladder.function(step)).all():
            ladder.add([ladder.rung(step)])
            ladder.reach = max(ladder.samples)
    return 0 * ladder.centre, is_still()


def _central(ladder: Ladder, is_open: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """After a survey of the steps: down to where the function is resolved, and up out of noise."""
    for rung in [*range(ladder.unit - _STRIDE, ladder.bottom, -_STRIDE), ladder.bottom + 1]:
        if rung > 0 and ladder.step(rung) < LEAST:
            continue
        ladder.add([rung, rung - 1] if rung == ladder.bottom + 1 else [rung])
        fits = ladder.fits()
        is_rough = is_open & ~((fits.low <= rung) & (fits.share < FAIR)).any(0)
        if not ladder.rises(rung)[is_rough].any():
            ladder.add([rung - 1] if is_rough.any() else [])
            break
    _refine(ladder, is_open, 0)
    for rung in [*range(ladder.unit + 3, ladder.reach - 1, 3), ladder.reach]:
        if (ladder.fits().share.min(0) > _LOOSE)[is_open].any():
            ladder.add([rung])
            _refine(ladder, is_open, 0)
    # A step is still a small one if it changes only the last digits.
    for _ in range(5):
        if not (ladder.rises(max(ladder.samples)) < 1e5 * ladder.rounding).all():
            break
        ladder.reach = max(ladder.samples) + 3
        ladder.add([ladder.reach])
        _refine(ladder, is_open, 0)
    if ladder.add(_above_noise(ladder, is_open)):
        _refine(ladder, is_open, 0)
    return _verdict(ladder, is_open, 0)


def _above_noise(ladder: Ladder, is_open: np.ndarray) -> list[int]:
    """The rungs at which an output first rises out of its noise, if the survey skipped them."""
    rungs, fits = ladder.table()[0], ladder.fits()
    rises = np.maximum.accumulate([ladder.rises(rung) for rung in rungs])
    floor = rungs[np.maximum((rises <= 10 * rises[1]).sum(0) - 1, 0)]
    has_floor = (rises[1] == 0) | (floor > rungs[0] + 4)
    is_seen = ((fits.share < _PROMISING) & (fits.low <= floor + 2 * _STRIDE)).any(0)
    wanted = floor[is_open & has_floor & ~is_seen, None] + [2, 4, 5, 7, 8, 10]
    return list(wanted[wanted <= ladder.reach])


def _refine(ladder: Ladder, is_open: np.ndarray, side: int) -> None:
    """Fills in and widens the best window of each output, and the best that contradicts it."""
    for _ in range(10):
        fits = ladder.fits(side)
        best = fits.best(fits.share)
        rival = fits.best(fits.share, ~fits.agrees(best))
        share, low, high = (np.array(pair) for pair in list(zip(best, rival))[2:])
        aim = np.where(low == fits.low[0], FAIR, [[FAIR], [_LOOSE]])
        is_close = is_open & (share > aim) & (share < _PROMISING)
        low, high = low[is_close], high[is_close]
        above = np.minimum(high + 1, ladder.reach + 1)
        first = np.where(high - low > 4, (low + high + 1) // 2, above)
        if not any(map(ladder.add, (first, above, high - 1, low + 1, low - 1))):
            return


def _verdict(ladder: Ladder, is_open: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
    """The smallest steps that resolve the function decide, unless they see only its rounding."""
    fits = ladder.fits(side).trusted()
    is_good = fits.share <= _LOOSE
    # That nothing moves proves nothing where the results are too coarse to show the slopes around.
    is_level = fits.is_flat & (fits.error <= _LOOSE * ladder.steepest())
    is_fair = np.where(is_good.any(0), is_good, fits.share < _PROMISING)
    fine, coarse = (
        fits.best(fits.error, among & fits.agrees(fits.best(order, among)))
        for order, among in ((fits.high, is_good | is_level), (-fits.low, is_fair))
    )
    is_split = is_open & (fine.error + coarse.error < np.inf)
    is_unseen = fine.is_flat & fine.agrees(coarse) & (abs(coarse.slope) > 3 * coarse.error)
    is_split &= is_unseen | ~fine.agrees(coarse)
    is_split &= abs(fine.slope - coarse.slope) > 0.1 * _LOOSE * abs(coarse.slope)
    is_rounded, is_narrow = _beside(ladder, fine, coarse, is_split & ~is_unseen, side)
    is_rounded |= is_split & is_unseen
    is_sure = (fine.error < np.inf) & (is_narrow | ~is_split)
    is_sure |= is_rounded & (coarse.share <= _LOOSE)
    return np.where(is_rounded, coarse.slope, fine.slope), is_sure


def _beside(ladder: Ladder, fine: Fits, coarse: Fits, among: np.ndarray, side: int) -> Any:
    """Where fine and coarse steps disagree, which of them tiny steps beside x agree with.

    If with the fine, those see the treads of rounded results. If with the coarse, there is a narrow
    feature at x, such as a peak or a dead zone. If with neither, it may be a ripple or noise.
    """
    votes, slopes = np.zeros((2, len(among)), int), np.array([fine.slope, coarse.slope])
    gap = np.ptp(slopes, 0)
    for share in (1, 0.6 * (side**2 or -1), 0.37):
        if (votes.max(0) >= 2)[among].all():
            break
        offset = (side or 1) * share * ladder.step(coarse.low[among].max())
        start = ladder.x + offset
        # So small that it seldom meets a riser, but large enough to tell the two slopes apart.
        least = max(16 * math.ulp(start), (300 * ladder.rounding / gap)[among].min())
        step = max(ladder.step(fine.low[among].min() - 6), least)
        a, b = ladder.function(start), ladder.function(start + step)
        misses = abs((b - a) / (start + step - start) - slopes) - 4 * EPSILON * abs(a) / step
        # The edge of a plateau need not be straight: whatever moves at all is no tread.
        is_flat = np.array([a == b, a != b])
        votes += np.where(fine.is_flat, is_flat, misses <= 0.03 * gap)
    return among & (votes >= 2)


def _negligible(ladder: Ladder, is_open: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Slopes that cannot be resolved because they are next to nothing, as in the tail of a peak."""
    ladder.add([ladder.reach])
    fits, (rungs, steps, right, left) = ladder.fits().trusted(), ladder.table()
    rises = np.nan_to_num(np.fmax(abs(right), abs(left)), posinf=0)
    size = np.nan_to_num(abs(ladder.centre), posinf=0).max() + rises[rungs <= 0].max()
    # Narrower secants than a window's own do not count: noise makes them steep.
    steepest = np.maximum.accumulate((np.minimum(rises.max(1), size) / steps)[::-1])[::-1]
    swing = np.nan_to_num(ladder.swing(), posinf=0) / max(abs(ladder.x), 1)
    is_good = fits.share <= _LOOSE
    resolved = np.nan_to_num(abs(fits.best(fits.share, is_good).slope) * is_good.any(0)).max()
    harmless = _NEGLIGIBLE * (steepest[rungs.searchsorted(fits.low)] + 10 * swing)
    is_small = ~fits.is_flat & (fits.error <= np.maximum(harmless, 0.3 * _LOOSE * resolved))
    is_small &= fits.error * ladder.step(fits.low) <= 10 * _NEGLIGIBLE * size
    is_constant = (rises.max(0) <= 8 * ladder.rounding) & (abs(fits.slope) <= 2 * fits.error)
    best = fits.best(fits.error, is_small | is_constant)
    is_sure = (best.error < np.inf) & ~(is_good & ~fits.agrees(best)).any(0)
    return np.where(abs(best.slope) > best.error, best.slope, 0), is_sure


def _one_sided(ladder: Ladder, is_open: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """At a kink, beside a jump, and at the edge of the domain, where the slope may be infinite."""
    is_open = is_open & ladder.samples[min(ladder.samples)][1].any(0)
    found = []
    for side in (1, -1):
        ladder.add(range(ladder.unit - 3, ladder.unit + 1))
        _refine(ladder, is_open, side)
        slope, is_sure = _verdict(ladder, is_open, side)
        found.append(_limit(ladder, side, np.where(is_sure, slope, np.nan)))
    right, left = found
    mean = np.where(np.isnan(right), left, np.where(np.isnan(left), right, (right + left) / 2))
    # Wide steps also see a kink that is only near x.
    fits = ladder.fits().trusted()
    central = fits.best(fits.share, fits.share < _PROMISING)
    is_near = np.isfinite(mean) & (abs(mean - central.slope) > 3 * central.error)
    return mean, is_open & ~(np.isnan(right) & np.isnan(left)) & ~is_near


def _limit(ladder: Ladder, side: int, found: np.ndarray) -> np.ndarray:
    """Infinity where ever smaller rises have ever steeper secants, and 0 where those die away."""
    _, steps, right, left = ladder.table()
    found, rises = found.copy(), right if side > 0 else -left
    for k in np.flatnonzero(np.isnan(found)):
        is_clear = abs(rises[:, k]) > 1e4 * ladder.rounding[k]
        own, at = rises[is_clear, k][:4], steps[is_clear][:4]
        if len(own) > 2 and (own[1:] / own[:-1] > 0).all():
            powers = np.diff(np.log(abs(own))) / np.diff(np.log(at))
            if powers.min() > 0.05 and np.ptp(powers) < 0.05 and abs(powers - 1).min() > 0.005:
                found[k] = own[0] * np.inf if powers[0] < 1 else 0
    return found
