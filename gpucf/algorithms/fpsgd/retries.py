"""Runs FPSGD again with other settings, where gpucf's first choice does not suit the data."""

import logging
from collections.abc import Callable
from dataclasses import replace

from gpucf.algorithms.driver import Epoch, Outcome
from gpucf.algorithms.fpsgd.settings import Settings
from gpucf.algorithms.job import Job
from gpucf.algorithms.metrics import badness
from gpucf.errors import DivergenceError

log = logging.getLogger("gpucf")
MOST_EPOCHS = 80  # by then the rate has all but decayed
CHEAP_RATINGS = 500_000  # below this, trying lighter settings costs next to nothing
LEAST_GAIN = 0.005  # relative; a lighter setting must win by more than the noise
MOST_HALVINGS = 6
Result = tuple[Settings, Outcome]


def steadily(
    attempt: Callable[[str, Settings], Outcome], name: str, settings: Settings, may_slow: bool
) -> Result:
    """Halve the rate for as long as the run diverges. Each attempt gets a name of its own."""
    title = name = f"{name} {settings.name}".strip()
    for number in range(2, 2 + MOST_HALVINGS * may_slow):
        try:
            return settings, attempt(title, settings)
        except DivergenceError:
            settings, title = replace(settings, rate=settings.rate / 2), f"{name} {number}"
            log.info("That diverged. Starting again at a rate of %g.", settings.rate)
    return settings, attempt(title, settings)


def climb(ladder: list[Settings], run: Callable[[Settings], Result], job: Job) -> Result:
    """Try lighter settings for as long as the validation score gains by them."""
    best, outcome = run(ladder[0])
    for settings in ladder[1:]:
        kept = outcome.kept
        first = next(e for e in job.driver.history if (e.phase, e.number) == (kept.phase, 1))
        held_back = kept.number >= MOST_EPOCHS // 2 or not _clearly_better(kept, first)
        if job.data.count > CHEAP_RATINGS and not held_back:
            break
        try:
            settings, rival = run(settings)
        except DivergenceError:
            log.info("The %s settings diverged, and are not used.", settings.name)
            break
        if not _clearly_better(rival.kept, kept):
            break
        best, outcome = settings, rival
    return best, outcome


def _clearly_better(epoch: Epoch, other: Epoch) -> bool:
    ours, theirs = (badness(*next(iter(e.validation.items()))) for e in (epoch, other))
    return ours < theirs - LEAST_GAIN * abs(theirs)
