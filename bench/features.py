"""Times each thing that a user calls, from Python and as a command, and records its peak memory.

The peak of a Python call is what it adds to the process. That of a command is the whole process.
"""

import gc
import logging
import re
from collections.abc import Callable
from itertools import product
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

import gpucf
from bench.datasets import COLUMNS, Dataset, Triples
from bench.harness import GPUCF, Bench, run_command
from gpucf.algorithms import ALGORITHMS, model_class

EPOCHS = 5
MOST_SCORES = 1_000_000_000  # lists times candidates; past this, lists are made for a sample


def run(bench: Bench) -> None:
    logging.getLogger("gpucf").setLevel(logging.ERROR)
    for algorithm, text_ids in product(ALGORITHMS, (False, True)):
        Sweep(bench, Dataset("ml100k", 0, bench.keep), algorithm, text_ids).warm_up()
        for data in bench.datasets("ml100k", "ml10m", "longtail"):
            sweep = Sweep(bench, data, algorithm, text_ids)
            sweep.in_python()
            sweep.as_commands()


def _resident_gb(field: str) -> float:
    found = re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    assert found
    return int(found[1]) * 1024 / 1e9


def _sample(ids: np.ndarray, candidates: int) -> tuple[np.ndarray, str]:
    """The ids to make lists for, and how many they are, in words."""
    some = np.unique(ids)
    step = len(some) * candidates // MOST_SCORES + 1
    return some[::step], f"{'a sample of ' * (step > 1)}{len(some[::step]):,}"


class Sweep:
    def __init__(self, bench: Bench, data: Dataset, algorithm: str, text_ids: bool) -> None:
        self._bench, self._data, self._algorithm, self._text_ids = bench, data, algorithm, text_ids
        self._label = f"{data.name}, {algorithm}{', text ids' * text_ids}"
        self._options: dict[str, Any] = {
            "epochs": EPOCHS,
            "device": "cpu",
            "threads": bench.threads,
        }
        self._is_recording = True

        users, items, _ = data.triples()
        self._users, self._user_words = _sample(users, int(items.max()))
        self._items, self._item_words = _sample(items, int(items.max()))
        self._test = data.triples("test")
        users, items, values = self._test
        chosen = np.isin(users, self._users)
        self._scored = users[chosen], items[chosen], values[chosen]
        # A tenth of the new ratings are by new users, and a hundredth are of new items.
        is_new = users % 10 == 0, items % 100 == 0
        self._new = (
            np.where(is_new[0], -1 - users, users),
            np.where(is_new[1], -1 - items, items),
            values,
        )

    def _ids(self, prefix: str, numbers: np.ndarray) -> Any:
        if not self._text_ids:
            return numbers
        return pc.utf8_replace_slice(pa.array(numbers).cast(pa.large_string()), 0, 0, prefix)

    def _columns(self, triples: Triples) -> list[Any]:
        return [self._ids("user-", triples[0]), self._ids("item-", triples[1]), triples[2]]

    def _record(self, measure: str, seconds: float, peak_gb: float) -> None:
        if self._is_recording:
            self._bench.record(f"{self._label}: {measure}", seconds, "s")
            self._bench.record(f"{self._label}: {measure}, peak", peak_gb, "GB")

    def _call[Result](self, measure: str, call: Callable[..., Result], *given: Any) -> Result:
        gc.collect()
        Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
        before, began = _resident_gb("VmRSS"), perf_counter()
        result = call(*given)
        self._record(measure, perf_counter() - began, max(_resident_gb("VmHWM") - before, 0))
        return result

    def warm_up(self) -> None:
        """Compile the kernels, or load them."""
        self._is_recording = False
        self.in_python()

    def in_python(self) -> None:
        call, threads = self._call, self._bench.threads
        path = self._bench.scratch / "python.npz"

        def ratings_of(columns: list[Any]) -> gpucf.Ratings:
            return gpucf.Ratings.from_arrays(*columns, threads=threads)

        ratings = call("from_arrays", ratings_of, self._columns(self._data.triples()))
        for by in ("random", "user") if self._algorithm == "fpsgd" else ():
            call(f"split by {by}", ratings.split, 0.1, 0, by)
        model = model_class(self._algorithm)(**self._options)
        call(f"fit, {EPOCHS} epochs", model.fit, ratings)
        call("save", model.save, path)
        del ratings, model
        model = call("load", lambda: gpucf.load(path, device="cpu", threads=threads))
        users, items = self._ids("user-", self._users), self._ids("item-", self._items)
        pairs = self._columns(self._test)[:2]
        call(f"predict, {len(pairs[0]):,} pairs", model.predict, *pairs)
        call(f"recommend, {self._user_words} users", model.recommend, users)
        call("recommend_from", model.recommend_from, items[:3], [5, 3, 4])
        call(f"similar, {self._item_words} items", model.similar_items, items)
        scored, new = (ratings_of(self._columns(part)) for part in (self._scored, self._new))
        call(f"evaluate, {len(scored):,} ratings of those users", model.evaluate, scored)
        call("audience, 100 items", model.audience, items[:100])
        call("export", model.export_vectors, self._bench.scratch / "vectors")
        call(f"update, {len(new):,} ratings", model.update, new)
        one = ratings_of([column[:1] for column in self._columns(self._test)])
        call("update, 1 rating", model.update, one)
        call("remove 1 user", model.remove_users, users[:1])

    def _file(self, name: str, columns: list[Any], names: tuple[str, ...] = COLUMNS) -> Path:
        path = self._bench.scratch / f"{name}.parquet"
        parquet.write_table(pa.table(columns, names), path)
        return path

    def as_commands(self) -> None:
        folder = self._bench.scratch
        model, table = folder / "command.npz", ("--output", folder / "table.csv")

        def command(measure: str, *words: object) -> None:
            where = "--device", "cpu", "--threads", self._bench.threads
            finished = run_command(*GPUCF, *words, *where)
            self._record(f"gpucf {words[0]}, {measure}", finished.seconds, finished.peak_gb)

        train = self._file("train", self._columns(self._data.triples()))
        flags = [f"--{name}={value}" for name, value in self._options.items()]
        flags += ["--algorithm", self._algorithm]
        command(f"{EPOCHS} epochs from Parquet", "train", train, *flags, "--output", model)
        pairs = self._file("pairs", self._columns(self._test))
        command(f"{len(self._test[0]):,} pairs", "predict", model, pairs, *table)
        users = self._file("users", [self._ids("user-", self._users)], ("user",))
        command(f"{self._user_words} users", "recommend", model, "--users", users, *table)
        items = self._file("items", [self._ids("item-", self._items)], ("item",))
        command(f"{self._item_words} items", "similar", model, "--items", items, *table)
        scored = self._file("scored", self._columns(self._scored))
        command(f"{len(self._scored[0]):,} ratings of those users", "evaluate", model, scored)
        some = self._file("some", [self._ids("item-", self._items[:100])], ("item",))
        command("100 items", "audience", model, "--items", some, *table)
        new = self._file("new", self._columns(self._new))
        command(f"{len(self._new[0]):,} ratings", "update", model, new, "--output", model)
