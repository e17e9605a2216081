"""The co-clustering paper's scaling experiments, and its cost model with measured constants.

Computing is fitted to the runs on one rank, and the link to timed allreduces. A message costs
(latency + bytes / bandwidth) * log2(ranks), after the paper's equation 2, but the messages are
those that gpucf sent. The runs on several ranks are left to check the model.
"""

import json
import math
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from bench import coclustering_probe
from bench.coclustering import DIVERGENCES
from bench.coclustering_probe import FRACTIONS, TRACED
from bench.datasets import SHAPES
from bench.harness import Bench, run_command
from gpucf.comm.probe import find_mpiexec, probe_mpi

CORES = 4  # of a node, as on the paper's Blue Gene/P
NODES = [2**power for power in range(11)]
Runs = dict[tuple[str, int, float, bool], dict[str, Any]]  # divergence, ranks, fraction, overlap


@dataclass(frozen=True)
class CostModel:
    """Seconds for one iteration."""

    a_rating: float
    replicated: float  # work on the item tables, which every rank repeats
    latency: float
    a_byte: float
    trace: list[tuple[float, int, int | None]]

    def seconds(
        self, ratings: int, ranks: int, overlap: bool, computing: int = 1, sending: int = 1
    ) -> float:
        """Replays the trace, with so many threads for `computing` and for `sending`."""
        work = (self.a_rating * ratings / ranks + self.replicated) / computing
        stretch = TRACED * work / sum(gap for gap, _, _ in self.trace)
        now = link_free = 0.0
        arrivals: dict[int, float] = {}
        for gap, number, size in self.trace:
            now += stretch * gap
            if size is not None:
                cost = (self.latency + size * self.a_byte / sending) * math.log2(ranks)
                link_free = arrivals[number] = max(now, link_free) + cost
            if size is None or not overlap:
                now = max(now, arrivals.get(number, 0))
        return now / TRACED

    def best_split(self, ratings: int, nodes: int) -> tuple[float, int]:
        """Equations 3 to 5, by trying each count: the seconds, and the sending threads."""
        splits = range(1, CORES)
        return min((self.seconds(ratings, nodes, True, CORES - n, n), n) for n in splits)


def run(bench: Bench) -> None:
    if not (mpi := probe_mpi()).usable or not find_mpiexec() or bench.threads < 2:
        bench.skip(f"it needs MPI and two cores ({mpi.detail})")
        return
    dataset, counts = bench.datasets("ml10m")[0], [n for n in NODES if n <= bench.threads]
    dataset.triples("test")  # generates the data, which the ranks must not all do
    probe = (
        sys.executable,
        "-m",
        coclustering_probe.__name__,
        dataset.name,
        dataset.seed,
        bench.keep,
    )
    launches = [json.loads(run_command(find_mpiexec(), "-n", n, *probe).stdout) for n in counts]
    runs: Runs = {
        (one["divergence"], one["ranks"], one["fraction"], one["overlap"]): one
        for launch in launches
        for one in launch["runs"]
    }
    link, projections = launches[1], {}
    bench.record("link: latency", 1e6 * link["latency"], "us")
    bench.record("link: allreduce", 1e-9 / link["a_byte"], "GB/s")
    for divergence in DIVERGENCES:
        _scaling(bench, divergence, runs, counts[-1])
        alone = [runs[divergence, 1, fraction, False] for fraction in FRACTIONS]
        sizes, times = (np.array([one[name] for one in alone]) for name in ("ratings", "seconds"))
        line = np.polyfit(sizes, times, 1, w=1 / times)
        trace = runs[divergence, 2, 1.0, False]["trace"]
        model = CostModel(line[0], max(line[1], 0), link["latency"], link["a_byte"], trace)
        _check(bench, divergence, model, runs)
        projections[divergence] = _project(bench, divergence, model, SHAPES[dataset.name].items)
    if bench.plots:
        _plot(runs, counts[-1], dataset.name, projections, bench.plots / "coclustering-paper.svg")


def _scaling(bench: Bench, divergence: str, runs: Runs, most: int) -> None:
    def ms(ranks: int, fraction: float, overlap: bool) -> float:
        return 1e3 * runs[divergence, ranks, fraction, overlap and ranks > 1]["seconds"]

    def record(name: str, ranks: int, fraction: float) -> None:
        measure = f"{divergence}, {name}: {ranks} of {most} ranks, {fraction:.1%}"
        base = ms(ranks, fraction, False) if ranks > 1 else None
        bench.record(measure, ms(ranks, fraction, True), "ms", "base", base)

    for ranks in NODES[: most.bit_length()]:
        record("strong", ranks, 1.0)
    for ranks in NODES[: most.bit_length()][-len(FRACTIONS) :]:
        record("weak", ranks, ranks / most)
    for fraction in FRACTIONS:
        record("data", most, fraction)


def _check(bench: Bench, divergence: str, model: CostModel, runs: Runs) -> None:
    sizes = [size for _, _, size in model.trace if size is not None]
    bench.record(f"{divergence}: a rating", 1e9 * model.a_rating, "ns")
    bench.record(f"{divergence}: work that every rank repeats", 1e3 * model.replicated, "ms")
    bench.record(f"{divergence}: messages an iteration", len(sizes) / TRACED, "")
    bench.record(f"{divergence}: their size in all", sum(sizes) / TRACED / 1e6, "MB")
    errors = [
        100 * (model.seconds(one["ratings"], ranks, overlap) / one["seconds"] - 1)
        for (name, ranks, _, overlap), one in runs.items()
        if name == divergence and ranks > 1
    ]
    bench.record(f"{divergence}: the model's median error", float(np.median(errors)), "%")
    bench.record(f"{divergence}: its worst error", max(errors, key=abs), "%")


def _project(bench: Bench, divergence: str, model: CostModel, items: int) -> np.ndarray:
    """Seconds of the base and of the overlapped algorithm, for each of `NODES`."""
    shape = SHAPES["netflix"]
    growth = shape.items / items  # all messages but the small block sums grow with the items
    model = replace(model, replicated=growth * model.replicated, a_byte=growth * model.a_byte)
    base = [model.seconds(shape.ratings, nodes, False, CORES) for nodes in NODES]
    overlapped, sending = zip(*(model.best_split(shape.ratings, n) for n in NODES), strict=True)
    for place in (NODES.index(32), -1):
        measure = f"{divergence}, projection: {NODES[place]:,} nodes, {sending[place]} sending"
        bench.record(measure, 1e3 * overlapped[place], "ms", "base", 1e3 * base[place])
    bench.record(f"{divergence}, projection: quickest at", NODES[np.argmin(overlapped)], "nodes")
    return np.array([base, overlapped])


def _plot(runs: Runs, most: int, name: str, projections: dict[str, Any], path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.4), layout="constrained")
    measured, projected = figure.subplots(1, 2)
    for colour, divergence in zip(("C0", "C1"), DIVERGENCES, strict=True):
        for ranks, overlap, style in [(1, False, ":"), (most, False, "--"), (most, True, "-")]:
            line = [runs[divergence, ranks, fraction, overlap] for fraction in FRACTIONS]
            kind = "1 rank" if ranks == 1 else f"{ranks}, {'overlapped' if overlap else 'base'}"
            points = [(one["ratings"] / 1e6, 1e3 * one["seconds"]) for one in line]
            measured.plot(*np.transpose(points), f"{colour}o{style}", label=f"{divergence}, {kind}")
        for times, style in zip(projections[divergence], ("--", "-"), strict=True):
            projected.loglog(NODES, 1e3 * times, colour + style)
    measured.set(title=f"Measured: synthetic, {name} shape", xlabel="million ratings")
    measured.set(ylabel="ms an iteration", ylim=0)
    measured.legend(fontsize="small", frameon=False)
    projected.set(title="Projection, not measured: netflix shape", xlabel=f"nodes of {CORES} cores")
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "gpucf"}):
        figure.savefig(path, metadata={"Date": None})
