"""What a step is, and what it is given."""

import fcntl
import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import gpucf
from bench.datasets import Dataset
from gpucf.io.outputs import replacing

Record = dict[str, Any]
MARK = "figure: "  # opens each line of a step's output that holds a result


class StepFailed(Exception):
    pass


class Data(NamedTuple):
    train: gpucf.Ratings
    test: gpucf.Ratings


@dataclass(frozen=True)
class Run:
    folder: Path  # shared by the steps of one run
    emulated: bool

    @property
    def epochs(self) -> int:
        return 2 if self.emulated else 20

    @property
    def synthetic(self) -> Path:
        return self.folder / "synthetic"

    @property
    def real(self) -> Path:
        """It holds a link to each folder of real ratings."""
        return self.folder / "real"

    @property
    def python(self) -> list[str]:
        """The start of a command line on which CUDA works."""
        return [sys.executable, *(["-m", "tests.cuda.emulated"] if self.emulated else [])]

    def some(self, settings: list[Any]) -> list[Any]:
        return settings[:1] if self.emulated else settings

    def record(self, name: str, value: Any) -> None:
        """Hands a result over at once, so that it outlives a later hang or fault."""
        print(f"\n{MARK}{json.dumps([name, value])}", flush=True)

    def dataset(self, shape: str) -> Dataset:
        """Made by the first process that asks for it, while any other waits."""
        dataset = Dataset("tiny" if self.emulated else shape, 0, self.synthetic)
        with (dataset.folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            dataset.triples("test")
        return dataset

    @cache  # noqa: B019 (a process has one run)
    def data(self, shape: str) -> Data:
        """`shape` may also be the name of a real set."""
        if (folder := self.real / shape).exists():
            return Data(*(gpucf.read_ratings(next(folder.glob(f"{p}.*"))) for p in Data._fields))
        return Data(*map(self.dataset(shape).ratings, Data._fields))

    def once(self, name: str, compute: Callable[[], Record]) -> Record:
        """A result that several steps need."""
        path = self.folder / f"{name}.json"
        if not path.exists():
            text = json.dumps(compute())
            with replacing(path) as file:
                file.write(text.encode())
        return json.loads(path.read_text())


class Step(NamedTuple):
    function: Callable[[Run], None]
    seconds: float  # after which its process is killed
    is_timing: bool  # it has the card to itself; the others share it, after all timings


STEPS: dict[str, Step] = {}


def step(seconds: float, is_timing: bool = True) -> Callable[[Any], Any]:
    """Makes a function a step of its name. Steps run in the order of their definition."""

    def register(function: Callable[[Run], None]) -> Callable[[Run], None]:
        STEPS[function.__name__] = Step(function, seconds, is_timing)
        return function

    return register
