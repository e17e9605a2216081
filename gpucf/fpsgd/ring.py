"""The parts in which item parameters travel round a ring of ranks."""

from typing import NamedTuple


class RingStep(NamedTuple):
    train: int  # the part to train on, and then to send to the previous rank
    receive: int  # the part that arrives meanwhile from the next rank


def parts_per_rank(ranks: int) -> int:
    """Two halves, so that one travels while the other trains; alone, there is no need."""
    return min(ranks, 2)


def ring_steps(rank: int, ranks: int) -> list[RingStep]:
    """One epoch of a rank. It begins and ends with the latest copy of its own parts."""
    own = parts_per_rank(ranks)
    parts = own * ranks
    return [
        RingStep(part % parts, (part + own) % parts)
        for part in range(rank * own, rank * own + parts)
    ]
