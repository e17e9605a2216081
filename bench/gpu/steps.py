"""The steps: the timings, the most wanted first, and then the checks.

A new algorithm needs one function like `fpsgd`, and a line in exercise.py.
"""

import json
import os
import shutil
import subprocess
import sys
from functools import partial
from statistics import median
from time import perf_counter
from typing import Any
from unittest import mock

import numpy as np
from threadpoolctl import threadpool_limits

import gpucf
from bench.gpu import sweep as settings
from bench.gpu.als import WIDTH, timed_sweeps
from bench.gpu.fits import (
    RMSE_TOLERANCE,
    Kernels,
    beside_cpu,
    fitted,
    fitted_with,
    on_cpu,
    require_accuracy,
    tuned,
)
from bench.gpu.hogwild import FACTORS, HogwildKernels
from bench.gpu.step import Record, Run, StepFailed, step
from bench.harness import best_seconds, seconds
from gpucf.als.cpu.passes import CpuAlsKernels
from gpucf.als.cuda.passes import CudaAlsKernels
from gpucf.als.cuda.self_check import als_check
from gpucf.comm.probe import find_mpiexec
from gpucf.device.cpu.backend import CpuBackend
from gpucf.device.cuda import probe
from gpucf.device.cuda.backend import CudaBackend, Kernel
from gpucf.device.cuda.self_check import verify
from gpucf.diagnosis import default_self_checks
from gpucf.errors import SetupError, TrainingError
from gpucf.fpsgd.losses import LOSSES
from gpucf.resources import usable_cores
from gpucf.serving.top import make_ranker
from gpucf.trained.seen import ItemLists

EXERCISE = "bench/gpu/exercise.py"
ALS_TOLERANCE = 0.01  # of the scores' norm


@step(seconds=25)
def card(run: Run) -> None:
    """A copy within the card counts the bytes read and the bytes written."""
    run.record("gpu", probe.card(0).name)
    run.record("versions", probe.versions())
    gpu = CudaBackend(0)
    xp, size = gpu.xp, 2**16 if run.emulated else min(2**31, gpu.free_memory() // 4)
    source = gpu.to_device(np.random.default_rng(0).random(size // 8))
    target = xp.empty_like(source)
    start, end, milliseconds = xp.cuda.Event(), xp.cuda.Event(), []
    for _ in range(11):
        start.record()
        xp.copyto(target, source)
        end.record()
        end.synchronize()
        milliseconds.append(xp.cuda.get_elapsed_time(start, end))
    run.record("copy_bytes_per_second", 2000 * source.nbytes / median(milliseconds))


@step(seconds=45)
def self_check(run: Run) -> None:
    """The second of two runs has nothing left to compile."""
    gpu, failures = CudaBackend(0), []
    for check in default_self_checks():
        try:
            first, second = (seconds(partial(verify, gpu, [check], again=True)) for _ in range(2))
            run.record(check.name, {"first_seconds": first, "seconds": second})
        except SetupError as error:
            failures.append(str(error))
    if failures:
        raise StepFailed("\n".join(failures))


@step(seconds=75)  # with numba's compiling
def small(run: Run) -> None:
    """The first training figures, while the large data is still being made."""
    beside_cpu(run, "ml1m", gpucf.FPSGD(choices=False, epochs=run.epochs), "ml1m", slack=3)
    for changes in run.some(settings.SMALL_TUNINGS):
        run.record(f"ml1m {changes}", fitted_with(run, tuned(changes), "ml1m"))
    ranking = gpucf.FPSGD(choices=False, epochs=run.epochs, factors=32, loss="bpr")
    beside_cpu(run, "ml1m, bpr", ranking, "ml1m", slack=10)
    beside_cpu(run, "ml1m, als", gpucf.ALS(factors=128), "ml1m")


@step(seconds=100)
def real(run: Run) -> None:
    """Each algorithm with no options, on each real set that suits it."""
    failures = []
    for name in sorted(folder.name for folder in run.real.iterdir()):
        are_clicks = np.ptp(run.data(name).train.matrix.values) == 0
        for kind in [gpucf.ALS] if are_clicks else [gpucf.FPSGD, gpucf.CoClustering, gpucf.ALS]:
            try:
                beside_cpu(run, f"{name}, {kind.algorithm}", kind(), name, slack=2)
            except StepFailed as error:
                failures.append(str(error))
    if failures:
        raise StepFailed("\n".join(failures))


@step(seconds=120)  # with the wait for the data
def fpsgd(run: Run) -> None:
    beside_cpu(run, "netflix", gpucf.FPSGD(choices=False, epochs=run.epochs), "netflix")


@step(seconds=60)
def coclustering(run: Run) -> None:
    model = partial(gpucf.CoClustering, epochs=run.epochs, choices=False, device="cuda")
    beside_cpu(run, "netflix", model(), "netflix")

    def by_threads_alone(kernel: Kernel, threads: int) -> int:
        return kernel._gpu.resident_threads // threads

    with mock.patch.object(Kernel, "resident_blocks", by_threads_alone):
        run.record("grid not sized by occupancy", fitted(run, model(), "netflix"))
    beside_cpu(run, "i-divergence", model(divergence="i-divergence"), "netflix")


@step(seconds=90)
def als(run: Run) -> None:
    """The kernels alone. From one start, the card and the CPU must reach the same scores."""
    gpu, cpu, matrix = CudaBackend(0), CpuBackend(usable_cores()), run.data("netflix").train.matrix
    verify(gpu, [als_check(WIDTH)], again=True)  # which also compiles
    with threadpool_limits(1):
        record, ours = timed_sweeps(gpu, CudaAlsKernels(gpu), matrix)
        run.record("netflix", record)
        for clicks in run.some([256, 1024, 4096]):
            record, _ = timed_sweeps(gpu, CudaAlsKernels(gpu, clicks), matrix)
            run.record(f"chunks of {clicks}", record)
        record, theirs = timed_sweeps(cpu, CpuAlsKernels(cpu.threads, cpu.zeros), matrix)
        run.record("netflix, cpu", record)
    difference = float(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs))
    run.record("scores differ from the cpu's by", difference)
    if not difference <= ALS_TOLERANCE:
        raise StepFailed(f"ALS's scores differ from the CPU's by {difference:.2%}.")


@step(seconds=30)
def top(run: Run) -> None:
    """Top 10 from host memory to host memory, which must have the CPU's bits."""
    matrix, random = run.data("netflix").train.matrix, np.random.default_rng(0)
    counts = matrix.user_count, matrix.item_count
    users, items = (random.standard_normal((count, FACTORS), np.float32) for count in counts)
    ours, theirs = (
        make_ranker(backend, items, np.zeros(len(items), np.float32))
        for backend in (CudaBackend(0), CpuBackend(usable_cores()))
    )
    allowed, seen = np.ones(len(items), bool), ItemLists(matrix.offsets, matrix.columns)
    for name, count in {"all users": len(users), "one user": 1}.items():
        batch = users[:count], 10, allowed, seen.take(np.arange(count))
        times = best_seconds(partial(ours.top, *batch), partial(theirs.top, *batch), rounds=2)
        run.record(name, {"seconds": times[0], "cpu_seconds": times[1]})
        np.testing.assert_equal(ours.top(*batch), theirs.top(*batch))


@step(seconds=80)
def no_options(run: Run) -> None:
    """From ratings in memory to a model; then the whole command, from a text file to a model's."""
    dataset, summaries = run.dataset("netflix"), {}
    run.record("fit", fitted(run, gpucf.FPSGD(device="cuda"), "netflix"))
    command = [*run.python, *([] if run.emulated else ["-m", "gpucf"]), "train", dataset.text()]
    command += ["--test", dataset.text("test"), "--output", run.folder / "model.npz", "--json"]

    def train(device: str) -> None:
        summaries[device] = json.loads(_output(*command, "--device", device))

    for device in ("cuda", "cpu"):
        spent = seconds(partial(train, device))
        run.record(f"command, {device}", {"wall_seconds": spent, **summaries[device]})
    require_accuracy(run, "command", summaries["cuda"], summaries["cpu"])


@step(seconds=90)
def sweep(run: Run) -> None:
    """The product and the Hogwild baseline, each tuned for time to the CPU's RMSE."""
    cpu = on_cpu(run, gpucf.FPSGD(choices=False, epochs=run.epochs), "netflix")
    target = cpu["test_rmse"] * (1 + RMSE_TOLERANCE)

    def attempt(name: str, kernels: Kernels, epochs: int, gain: float = 1.0) -> Record:
        options = {"learning_rate": gain * LOSSES["squared"].rate, "epochs": epochs}
        try:
            record = fitted_with(run, kernels, "netflix", target, **options)
        except TrainingError as error:
            record = {"error": str(error)}
        run.record(f"{name}, rate x {gain}", record)
        return record

    def lateness(record: Record) -> tuple[float, float]:
        return record.get("seconds_to_target") or np.inf, record.get("test_rmse", np.inf)

    def best_time(candidates: dict[str, Kernels], epochs: int) -> float | None:
        records = {name: attempt(name, kernels, epochs) for name, kernels in candidates.items()}
        best = min(records, key=lambda name: lateness(records[name]))
        gains = run.some(settings.RATE_GAINS)
        others = [attempt(best, candidates[best], epochs, gain) for gain in gains]
        return min(records[best], *others, key=lateness).get("seconds_to_target")

    ours = best_time({str(one): tuned(one) for one in run.some(settings.TUNINGS)}, run.epochs)
    baselines: dict[str, Kernels] = {
        f"hogwild, {warps} warps": partial(HogwildKernels, warps_per_multiprocessor=warps)
        for warps in run.some(settings.HOGWILD_WARPS)
    }
    theirs = best_time(baselines, 2 * run.epochs)  # lost updates may cost it epochs
    run.record("times_sooner_than_hogwild", theirs / ours if ours and theirs else None)


@step(seconds=60)
def other_shapes(run: Run) -> None:
    narrow = gpucf.FPSGD(choices=False, epochs=run.epochs, factors=32, device="cuda")
    run.record("netflix, 32 factors", fitted(run, narrow, "netflix"))
    for changes in run.some(settings.LONGTAIL_TUNINGS):
        run.record(f"longtail {changes}", fitted_with(run, tuned(changes), "longtail"))
    beside_cpu(run, "longtail", gpucf.FPSGD(choices=False, epochs=run.epochs), "longtail")


@step(seconds=45)
def cpu_threads(run: Run) -> None:
    """FPSGD's updates a second on this machine's cores."""
    for threads in (16, 8, 4, 2, 1):
        if threads <= usable_cores():
            model = gpucf.FPSGD(choices=False, epochs=2, device="cpu", threads=threads)
            run.record(str(threads), fitted(run, model, "netflix")["updates_per_second"])


@step(seconds=90)
def cpu_ranks(run: Run) -> None:
    """FPSGD's whole command, with this machine's cores shared among more and more ranks."""
    flags = "--no-choices", "--epochs", run.epochs, "--device", "cpu", "--json"

    def train(ranks: int, shape: str) -> Record:
        command = sys.executable, "-m", "gpucf", "train", run.dataset(shape).text(), *flags
        began = perf_counter()
        spent = json.loads(_output(_mpiexec(), "-n", ranks, *command))["seconds"]
        return {"wall_seconds": perf_counter() - began, **spent}

    train(2, "ml1m")  # to compile
    for ranks in (1, 2, 4, 8):
        if ranks <= usable_cores():
            run.record(str(ranks), train(ranks, "netflix"))


@step(seconds=240, is_timing=False)
def tests(run: Run) -> None:
    """On the emulator the ordinary test run covers them, so one file stands for all."""
    paths = ["tests/fpsgd/test_cuda_blocks.py"] if run.emulated else []
    flags = "-q", "--tb=short", "-n", "0" if run.emulated else "6", "-p", "tests.cuda.selection"
    _check(run, "pytest", sys.executable, "-m", "pytest", *flags, *paths)


@step(seconds=240, is_timing=False)
def sanitizer(run: Run) -> None:
    if run.emulated:
        _check(run, "without compute-sanitizer", *run.python, EXERCISE)
        return
    search = os.pathsep.join([os.environ.get("PATH", ""), "/usr/local/cuda/bin"])
    tool = shutil.which("compute-sanitizer", path=search)
    if tool is None:
        raise StepFailed("There is no compute-sanitizer. It comes with the CUDA toolkit.")
    # CuPy asks for every device attribute and expects some refusals, which are no faults.
    flags = "--tool", "memcheck", "--report-api-errors", "no", "--error-exitcode", "1"
    _check(run, "memcheck", tool, *flags, *run.python, EXERCISE)


@step(seconds=120, is_timing=False)
def nccl(run: Run) -> None:
    """One rank, which needs no MPI."""
    _check(run, "operations and training", sys.executable, "-m", "bench.gpu.lone_nccl")


@step(seconds=120, is_timing=False)
def mpi(run: Run) -> None:
    """Two ranks on one GPU."""
    launcher = _mpiexec(), "-n", "2", *run.python
    _check(run, "operations", *launcher, "tests/ranks/conformance.py", "mpi")
    _check(run, "training", *launcher, EXERCISE, "mpi")


def _mpiexec() -> str:
    if (mpiexec := find_mpiexec()) is None:
        raise StepFailed('There is no mpiexec. Run pip install ".[mpich]".')
    return mpiexec


def _output(*words: Any) -> str:
    return subprocess.run(list(map(str, words)), stdout=subprocess.PIPE, check=True).stdout.decode()


def _check(run: Run, name: str, *words: str) -> None:
    """Its output is the step's own, so the end of it is kept even if time runs out."""
    if status := subprocess.call(words):
        raise StepFailed(f"{' '.join(words)} ended with status {status}.")
    run.record(name, "passed")
