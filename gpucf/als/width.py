"""How many factors ALS gets."""

import logging
import math
from typing import NamedTuple

from gpucf.als.kernels import WIDTH_STEP, padded_width
from gpucf.errors import OptionError, TooLargeError
from gpucf.training.job import Job

log = logging.getLogger("gpucf")
ALWAYS_AFFORDED, WIDEST_FOR_TAGS = 64, 512
BYTES_PER_CLICK = 6  # its code, and its copy by item; a GPU checks its own peak too
USER_COPIES = 2  # the vectors, and those of the best sweep
ITEM_COPIES = 4  # and two for ranking
SHARED_STEP_COPIES = 3  # of the items, among ranks


class Size(NamedTuple):
    """Over all ranks."""

    users: int
    items: int
    clicks: int

    def work(self, width: int) -> float:
        """A sweep's multiply-adds, roughly."""
        return 10 * self.clicks * width + 2.5 * (self.users + self.items) * width**2


class Budget(NamedTuple):
    widest: int
    work: float  # of a sweep


def choose_width(
    job: Job, given: int | None, inherited: int | None, size: Size, budget: Budget
) -> int:
    """Collective. Widths are powers of 2, since each has a kernel of its own to compile."""
    if given and inherited and given != inherited:
        raise OptionError(
            f"The warm-start model has {inherited} factors, and factors (--factors) is {given}. "
            "Leave one of them out."
        )
    if width := given or inherited:
        _require_memory(job, width)
        return width
    # A new item is told from others only by its tags, so many of those need room too.
    tags = job.features["item"].matrix.item_count if "item" in job.features else 0
    wanted = max(min(2 * math.sqrt(size.items), budget.widest), min(4 * tags**0.5, WIDEST_FOR_TAGS))
    wanted = min(wanted, size.users, size.items)
    width = max(2 ** round(math.log2(wanted)), WIDTH_STEP)
    while width > ALWAYS_AFFORDED and size.work(width) > budget.work:
        width //= 2
    first = width
    while width > WIDTH_STEP and job.total(not _fits(job, width))[0]:
        width //= 2
    _require_memory(job, width)
    if width < first:
        log.warning("%d factors do not fit in memory, so ALS has %d.", first, width)
    return width


def _fits(job: Job, width: int) -> bool:
    try:
        _require_memory(job, width)
    except TooLargeError:
        return False
    return True


def _require_memory(job: Job, width: int) -> None:
    users, items = len(job.data.user_counts), len(job.data.item_counts)
    rows = USER_COPIES * users + ITEM_COPIES * items
    if job.comm.size > 1:
        rows += SHARED_STEP_COPIES * items
    need = BYTES_PER_CLICK * len(job.data.ratings) + 4 * padded_width(width) * rows
    cure = (
        "Use more ranks or, for als, fewer factors (--factors). A model of values can do without "
        "its choice model (--no-choices)."
    )
    job.backend.require_memory(need, f"ALS with {width} factors", cure)
