"""Timed fits. Each goes through `fit`, as a user's run does, after the kernels are compiled."""

from collections.abc import Callable
from dataclasses import replace
from itertools import accumulate
from statistics import median
from time import perf_counter
from typing import Any
from unittest import mock

import gpucf
from bench.gpu.step import Record, Run, StepFailed
from gpucf.device.cuda.backend import CudaBackend
from gpucf.fpsgd.cuda.passes import CudaFactorKernels
from gpucf.fpsgd.cuda.tuning import Tuning
from gpucf.fpsgd.kernels import UpdateRule

RMSE_TOLERANCE, NDCG_TOLERANCE = 0.003, 0.01  # relative to the CPU's
EMULATED_TOLERANCE = 0.1  # few pairs are held out
Kernels = Callable[[CudaBackend, UpdateRule], CudaFactorKernels]


def fitted(run: Run, model: Any, shape: str, target: float | None = None) -> Record:
    """Seconds leave out the scoring after each epoch, but for `fit_seconds`."""
    warm_up, data = run.data("ml100k"), run.data(shape)
    replace(model, epochs=1).fit(warm_up.train, test=warm_up.test)
    began = perf_counter()
    model.fit(data.train, test=data.test)
    record = {"fit_seconds": perf_counter() - began, "seconds": model.summary["seconds"]}
    epochs = [epoch for epoch in model.history if epoch.phase.startswith("train")]
    seconds = [epoch.seconds for epoch in epochs]
    record |= {key: value for key, value in model.summary.items() if key.startswith("test_")}
    record["seconds_per_epoch"] = median(seconds)
    record["updates_per_second"] = len(data.train) * len(seconds) / sum(seconds)
    if target is not None:
        progress = zip(accumulate(seconds), epochs, strict=True)
        reached = (spent for spent, epoch in progress if epoch.test["rmse"] <= target)
        record["seconds_to_target"] = next(reached, None)
    return record


def on_cpu(run: Run, model: Any, shape: str) -> Record:
    options = "-".join(f"{value}" for value in model.options.values())
    name = f"{model.algorithm}-{shape}-{options}"
    return run.once(name, lambda: fitted(run, replace(model, device="cpu"), shape))


def beside_cpu(run: Run, name: str, model: Any, shape: str, slack: float = 1) -> None:
    """Records `model`'s fit on the card and then on the CPU, and asserts their accuracy."""
    run.record(name, ours := fitted(run, replace(model, device="cuda"), shape))
    run.record(f"{name}, cpu", theirs := on_cpu(run, model, shape))
    require_accuracy(run, name, ours, theirs, slack)


def require_accuracy(run: Run, name: str, ours: Record, theirs: Record, slack: float = 1) -> None:
    """By the first test metric, which decides. `slack` widens the tolerance, for noisy scores."""
    metric = next(key for key in theirs if key.startswith("test_"))
    if "ndcg" in metric:
        loss, tolerance = 1 - ours[metric] / theirs[metric], slack * NDCG_TOLERANCE
    else:
        loss, tolerance = ours[metric] / theirs[metric] - 1, slack * RMSE_TOLERANCE
    run.record(f"{name}, worse than the cpu by", loss)
    if not loss <= (EMULATED_TOLERANCE if run.emulated else tolerance):
        raise StepFailed(f"{name}: {metric} is {ours[metric]}, and {theirs[metric]} on the CPU.")


def tuned(changes: Record) -> Kernels:
    return lambda gpu, rule: CudaFactorKernels(gpu, rule, replace(Tuning.default(rule), **changes))


def fitted_with(
    run: Run, kernels: Kernels, shape: str, target: float | None = None, **options: Any
) -> Record:
    """FPSGD on the card, with other kernels or other settings of its own."""
    model = gpucf.FPSGD(**{"epochs": run.epochs, "choices": False, **options}, device="cuda")
    with mock.patch("gpucf.fpsgd.trainer.CudaFactorKernels", kernels):
        return fitted(run, model, shape, target)
