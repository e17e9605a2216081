"""Makes one model, and one file, of what several ranks have learnt."""

import copy
import dataclasses
import math
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn, cast

import numpy as np

from gpucf.comm.single import SingleCommunicator
from gpucf.comm.streams import Stream
from gpucf.comm.team import Team
from gpucf.data.ids import IdMap
from gpucf.data.matrix import offsets_of
from gpucf.errors import GpucfError
from gpucf.files import PathLike
from gpucf.files.access import Access
from gpucf.models.knowledge import Knowledge, Seen
from gpucf.models.model_file import write_together
from gpucf.resources import require_memory


@dataclass(frozen=True, eq=False, kw_only=True)
class JointKnowledge(Knowledge):
    """What the ranks of `team` learnt together, and so must save together."""

    team: Team

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle leaves the ranks behind, and so is saved alone, like a loaded model."""
        return partial(Knowledge, **_fields(self)), ()

    def __deepcopy__(self, memo: dict[int, Any]) -> "JointKnowledge":
        """A copy stays among the ranks, who still save it together."""
        memo[id(self.team)] = self.team
        return JointKnowledge(**copy.deepcopy(_fields(self), memo), team=self.team)


def _fields(knowledge: Knowledge) -> dict[str, Any]:
    return {field.name: getattr(knowledge, field.name) for field in dataclasses.fields(Knowledge)}


class SpreadSeen:
    """Stands for seen lists that no rank holds whole, since they are as large as the ratings."""

    def __init__(self, offsets: np.ndarray, items: Stream) -> None:
        self.stream, self.for_saving = items, Seen(offsets, cast(np.ndarray, items))

    def __deepcopy__(self, memo: dict[int, Any]) -> "SpreadSeen":
        return self  # nothing can change it

    def _refuse(self) -> NoReturn:
        raise GpucfError(
            "Each rank trained on a part of the ratings, so none knows all that each user has "
            "seen. Call save on every rank, then gpucf.load the file."
        )

    offsets = items = property(_refuse)
    __iter__ = __reduce__ = _refuse


def join(
    own: Knowledge, users: IdMap, seen: Seen | None, comm: Team, everywhere: bool
) -> JointKnowledge:
    """Collective. From each rank's own users to all `users`, on rank 0 or `everywhere`.

    `seen` is everyone's seen lists, if this rank happens to hold them.
    """

    def whole(array: np.ndarray) -> np.ndarray:
        return Stream.of(array, comm).collect(everywhere)

    is_whole = everywhere or comm.rank == 0
    row_bytes = sum(
        array.itemsize * math.prod(array.shape[1:]) for array in own.user_arrays.values()
    )
    if is_whole:
        cure = "Use fewer factors (--factors), or fewer ranks on each host."
        require_memory(len(users) * row_bytes, f"The model of {len(users):,} users", cure)
    if seen is None:
        assert own.seen is not None
        offsets = offsets_of(whole(np.diff(own.seen.offsets)))
        seen = cast(Seen, SpreadSeen(offsets, Stream.of(own.seen.items, comm)))
    fields = _fields(own)
    fields |= {
        "users": users if is_whole else own.users,
        "user_counts": whole(own.user_counts),
        "baseline": dataclasses.replace(own.baseline, users=whole(own.baseline.users)),
        "seen": seen,
        "user_arrays": {name: whole(array) for name, array in own.user_arrays.items()},
    }
    return JointKnowledge(**fields, team=comm)


def with_seen_on_rank_zero(knowledge: Knowledge) -> Knowledge:
    """Collective. For when rank 0 must use the model before it is saved."""
    spread = knowledge.seen
    if not isinstance(spread, SpreadSeen):
        return knowledge
    if spread.stream.comm.rank == 0:
        require_memory(4 * spread.stream.shape[0], "Comparing two models", "Use more memory.")
    seen = Seen(spread.for_saving.offsets, spread.stream.collect(everywhere=False))
    return dataclasses.replace(knowledge, seen=seen)


def team_of(knowledge: Knowledge) -> Team:
    """The ranks that must save this together."""
    return knowledge.team if isinstance(knowledge, JointKnowledge) else SingleCommunicator()


def save_model(
    path: PathLike,
    knowledge: Knowledge,
    about: dict[str, Any],
    source: Access | None,
    replaces: int | None,
) -> int | None:
    """`write_together` for a model, with `about` in its header."""
    if isinstance(knowledge.seen, SpreadSeen):
        knowledge = dataclasses.replace(knowledge, seen=knowledge.seen.for_saving)
    header, arrays = knowledge.to_file()
    team = team_of(knowledge)
    return write_together(path, "model", header | about, arrays, team, source, replaces)
