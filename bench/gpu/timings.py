"""The timings. Each goes through `fit`, as a user's run does, after the kernels are compiled."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from itertools import accumulate
from statistics import median
from time import perf_counter
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

import gpucf
from bench.datasets import SHAPES, TEST_SHARE
from bench.gpu import sweep
from bench.gpu.hogwild import FACTORS, HogwildKernels
from bench.harness import best_seconds
from gpucf.data.synthetic import Shape, synthetic_triples
from gpucf.device.cuda.backend import CudaBackend
from gpucf.errors import TrainingError
from gpucf.fpsgd.cuda.passes import CudaFactorKernels
from gpucf.fpsgd.cuda.tuning import Tuning
from gpucf.fpsgd.kernels import UpdateRule
from gpucf.fpsgd.losses import LOSSES
from gpucf.resources import usable_cores
from gpucf.serving.top import make_ranker
from gpucf.trained.seen import ItemLists

TINY = Shape(users=120, items=80, ratings=2_000)
RMSE_TOLERANCE = 0.003
Record = dict[str, Any]
Kernels = Callable[[CudaBackend, UpdateRule], CudaFactorKernels]


class Data(NamedTuple):
    train: gpucf.Ratings
    test: gpucf.Ratings


def generate(shape: Shape) -> Data:
    columns = synthetic_triples(shape)
    cut = max(int(TEST_SHARE * shape.ratings), 200)
    parts = slice(cut, None), slice(cut)
    return Data(*(gpucf.Ratings.from_arrays(*(c[part] for c in columns)) for part in parts))


def tuned(changes: Record) -> Kernels:
    return lambda gpu, rule: CudaFactorKernels(gpu, rule, replace(Tuning.default(rule), **changes))


def fitted(model: Any, data: Data, target: float | None = None) -> Record:
    """Seconds leave out the scoring after each epoch, but for `fit_seconds`."""
    began = perf_counter()
    model.fit(data.train, test=data.test)
    record = {"fit_seconds": perf_counter() - began, "seconds": model.summary["seconds"]}
    epochs = [epoch for epoch in model.history if epoch.phase == "train"]
    seconds = [epoch.seconds for epoch in epochs]
    record |= {key: value for key, value in model.summary.items() if key.startswith("test_")}
    record["seconds_per_epoch"] = median(seconds)
    record["updates_per_second"] = len(data.train) * len(seconds) / sum(seconds)
    if target is not None:
        progress = zip(accumulate(seconds), epochs, strict=True)
        reached = (spent for spent, epoch in progress if epoch.test["rmse"] <= target)
        record["seconds_to_target"] = next(reached, None)
    return record


def soonest(records: list[Record]) -> Record:
    """The first to reach the target or, if none does, the one that came nearest."""
    return min(
        records, key=lambda r: (r.get("seconds_to_target") or np.inf, r.get("test_rmse", np.inf))
    )


class Timings:
    def __init__(self, emulated: bool) -> None:
        self.emulated = emulated
        self.epochs = 2 if emulated else 20
        self._data = {"tiny": generate(TINY)}

    def data(self, name: str) -> Data:
        name = "tiny" if self.emulated else name
        if name not in self._data:
            self._data[name] = generate(SHAPES[name])
        return self._data[name]

    def bandwidth(self) -> Record:
        """Of a copy within the card, counting the bytes read and the bytes written."""
        gpu = CudaBackend(0)
        xp, size = gpu.xp, 2**16 if self.emulated else min(2**31, gpu.free_memory() // 4)
        source = gpu.to_device(np.random.default_rng(0).random(size // 8))
        target = xp.empty_like(source)
        start, end, milliseconds = xp.cuda.Event(), xp.cuda.Event(), []
        for _ in range(11):
            start.record()
            xp.copyto(target, source)
            end.record()
            end.synchronize()
            milliseconds.append(xp.cuda.get_elapsed_time(start, end))
        return {"copy_bytes_per_second": 2000 * source.nbytes / median(milliseconds)}

    def fpsgd(self) -> Record:
        """With every default, beside the CPU. The whole fit includes the upload and blocking."""
        record = self._fpsgd("netflix", target=self._target)
        gap = record["test_rmse"] / self._on_cpu["test_rmse"] - 1
        return {**record, "rmse_over_cpu": gap, "target_rmse": self._target, "cpu": self._on_cpu}

    def coclustering(self) -> Record:
        records = {}
        for divergence in ("euclidean", "i-divergence"):
            model = partial(gpucf.CoClustering, epochs=self.epochs, divergence=divergence)
            fitted(model(device="cuda"), self.data("ml100k"))
            records[divergence] = fitted(model(device="cuda"), self.data("netflix"))
            records[divergence]["cpu"] = fitted(model(device="cpu"), self.data("netflix"))
        return records

    def sweep(self) -> Record:
        """The product and the Hogwild baseline, each tuned for time to the CPU's RMSE."""
        ours = self._tune([(changes, tuned(changes)) for changes in self._some(sweep.TUNINGS)], 1)
        baselines = [
            ({"warps": warps}, partial(HogwildKernels, warps_per_multiprocessor=warps))
            for warps in self._some(sweep.HOGWILD_WARPS)
        ]
        theirs = self._tune(baselines, 2)  # lost updates may cost it epochs, so it gets more
        best = soonest(ours), soonest(theirs)
        times = [record.get("seconds_to_target") for record in best]
        return {
            "times_sooner_than_hogwild": times[1] / times[0] if all(times) else None,
            "best": best[0],
            "best_hogwild": best[1],
            "tried": ours,
            "tried_hogwild": theirs,
        }

    def other_shapes(self) -> Record:
        tunings = {"longtail": sweep.LONGTAIL_TUNINGS, "ml1m": sweep.SMALL_TUNINGS}
        records: Record = {
            shape: [{"settings": c, **self._fpsgd(shape, tuned(c))} for c in self._some(changes)]
            for shape, changes in tunings.items()
        }
        for shape in tunings:
            records[f"{shape}, cpu"] = self._fpsgd(shape, device="cpu")
        records["netflix, 32 factors"] = self._fpsgd("netflix", factors=32)
        records["ml1m, bpr"] = self._fpsgd("ml1m", factors=32, loss="bpr")
        return records

    def top(self) -> Record:
        matrix, random = self.data("netflix").train.matrix, np.random.default_rng(0)
        counts = matrix.user_count, matrix.item_count
        users, items = (random.standard_normal((count, FACTORS), np.float32) for count in counts)
        ranker = make_ranker(CudaBackend(0), items, np.zeros(len(items), np.float32))
        allowed, seen = np.ones(len(items), bool), ItemLists(matrix.offsets, matrix.columns)
        everyone, one = best_seconds(
            partial(ranker.top, users, 10, allowed, seen),
            partial(ranker.top, users[:1], 10, allowed, seen.take(np.arange(1))),
        )
        return {"users_per_second": len(users) / everyone, "seconds_for_one_user": one}

    def cpu_threads(self) -> Record:
        """FPSGD's updates a second on this machine's cores."""
        counts = [threads for threads in (1, 2, 4, 8, 16) if threads <= usable_cores()]
        run = partial(self._fpsgd, "netflix", device="cpu", epochs=2)
        return {str(threads): run(threads=threads)["updates_per_second"] for threads in counts}

    @cached_property
    def _on_cpu(self) -> Record:
        return self._fpsgd("netflix", device="cpu")

    @property
    def _target(self) -> float:
        return self._on_cpu["test_rmse"] * (1 + RMSE_TOLERANCE)

    def _some(self, settings: list[Any]) -> list[Any]:
        return settings[:1] if self.emulated else settings

    def _fpsgd(
        self,
        shape: str,
        kernels: Kernels = CudaFactorKernels,
        target: float | None = None,
        **options: Any,
    ) -> Record:
        options = {"factors": FACTORS, "epochs": self.epochs, "device": "cuda", **options}
        with mock.patch("gpucf.fpsgd.trainer.CudaFactorKernels", kernels):
            fitted(gpucf.FPSGD(**options | {"epochs": 1}), self.data("ml100k"))
            return fitted(gpucf.FPSGD(**options), self.data(shape), target)

    def _tune(self, candidates: list[tuple[Record, Kernels]], patience: int) -> list[Record]:
        def attempt(settings: Record, kernels: Kernels, gain: float = 1.0) -> Record:
            rate, epochs = gain * LOSSES["squared"].rate, patience * self.epochs
            try:
                record = self._fpsgd(
                    "netflix", kernels, self._target, learning_rate=rate, epochs=epochs
                )
            except TrainingError as error:
                record = {"error": str(error)}
            return {"settings": settings, "learning_rate": rate, **record}

        records = [attempt(*candidate) for candidate in candidates]
        winner = candidates[records.index(soonest(records))]
        return records + [attempt(*winner, gain) for gain in self._some(sweep.RATE_GAINS)]
