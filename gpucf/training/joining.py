"""Makes one model of what several ranks have learnt."""

import math
from contextlib import nullcontext
from dataclasses import replace
from typing import cast

import numpy as np

from gpucf.comm.streams import Stream
from gpucf.comm.team import Team
from gpucf.data.matrix import offsets_of
from gpucf.resources import require_memory, unshared_memory
from gpucf.trained.model import TrainedModel
from gpucf.trained.seen import ItemLists, SpreadSeen
from gpucf.training.inputs import Inputs


def join(own: TrainedModel, inputs: Inputs, comm: Team) -> TrainedModel:
    """Collective. From each rank's own users to all of them, wherever the model is wanted."""
    users, seen = inputs.users, inputs.seen

    def whole(array: np.ndarray) -> np.ndarray:
        return Stream.of(array, comm).collect(inputs.wanted_everywhere)

    is_whole = inputs.wanted_everywhere or comm.rank == 0
    if is_whole:
        arrays = [array for one in own.learners for array in one.users.named("user").values()]
        row_bytes = sum(array.itemsize * math.prod(array.shape[1:]) for array in arrays)
        cure = "Use fewer factors (--factors), or fewer ranks on each host."
        with nullcontext() if inputs.wanted_everywhere else unshared_memory():
            require_memory(len(users) * row_bytes, f"The model of {len(users):,} users", cure)
    codes = None if own.seen_codes is None else Stream.of(own.seen_codes, comm)
    if seen is None:
        assert own.seen is not None
        offsets = offsets_of(whole(np.diff(own.seen.offsets)))
        seen = cast(ItemLists, SpreadSeen(offsets, Stream.of(own.seen.items, comm), codes))
        codes = None
    return replace(
        own.with_rows("user", whole),
        users=users if is_whole else own.users,
        seen=seen,
        seen_codes=codes.collect(everywhere=True) if codes else None,
    )
