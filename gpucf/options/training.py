"""The options of training that every algorithm has."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from gpucf.options.declare import (
    NOT_NEGATIVE,
    POSITIVE,
    SWITCH,
    Options,
    declared,
    option,
    whole,
)
from gpucf.options.running import RunOptions
from gpucf.options.trend import TrendOptions

MAX_FACTORS = 1024
SEED = whole(0, 2**63 - 1)


class SearchRange(NamedTuple):
    """What `tune` tries, as multiples of the value that training settles on."""

    least: float
    most: float
    limits: tuple[float, float] = (0, float("inf"))  # from 1 up, for a whole number


@dataclass(kw_only=True, eq=False)
class TrainingOptions(Options):
    """Base of each algorithm's options."""

    algorithm: ClassVar[str]
    search_ranges: ClassVar[dict[str, SearchRange]] = {}
    also_sets: ClassVar[dict[str, tuple[str, ...]]] = {}  # an option that stands for several

    seed: int = option(0, SEED, "fixes the starting point, the order of work and the splits")
    epochs: int | None = option(
        None,
        whole(1, 1_000_000),
        "passes over the ratings; with validation data, the most (default: chosen from the data)",
    )

    @property
    def options(self) -> dict[str, Any]:
        """The options that shape a model, as its file keeps them."""
        where = {one.name for one in declared(RunOptions)}
        return {
            one.name: getattr(self, one.name) for one in declared(self) if one.name not in where
        }


@dataclass(kw_only=True, eq=False)
class ValueOptions(TrainingOptions, TrendOptions):
    """Base of the options of an algorithm that predicts values."""

    choices: bool = option(
        True, SWITCH, "train a model of who chooses what beside a model of values, for its lists"
    )


@dataclass(kw_only=True, eq=False)
class PublishOptions(Options):
    max_regression: float | None = option(
        None,
        NOT_NEGATIVE,
        "replace the output only if the new model is at most this fraction worse on held-out data",
    )


@dataclass(kw_only=True, eq=False)
class TuneOptions(Options):
    trials: int = option(40, whole(1, 100_000), "how many settings to try")
    timeout: float | None = option(None, POSITIVE, "begin no trial after this many seconds")
