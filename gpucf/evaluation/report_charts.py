"""The report's charts. Each is returned as the data URL of an SVG image."""

import base64
import io
from itertools import groupby
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gpucf.evaluation.metrics import BASELINE
from gpucf.trained.model import Epoch

COLOURS = {"train": "#8a94a3", "validation": "#d9822b", "test": "#1f6fb5"}
WIDTH = 8.5  # inches


def _figure(height: float) -> Figure:
    return Figure(figsize=(WIDTH, height), layout="constrained")


def _data_url(figure: Figure) -> str:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    image = io.BytesIO()
    figure.savefig(image, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()


def learning_curves(history: list[Epoch]) -> str:
    """A panel for each phase and each leading metric, since scales differ."""
    panels: dict[tuple[str, str], dict[str, list[tuple[float, float]]]] = {}
    for phase, epochs in groupby(history, lambda epoch: epoch.phase):
        for epoch in epochs:
            for part in COLOURS:
                for metric, value in list(getattr(epoch, part).items())[:1]:
                    curve = panels.setdefault((phase, metric), {}).setdefault(part, [])
                    if curve and epoch.number <= curve[-1][0]:
                        curve.append((np.nan, np.nan))  # the phase began again
                    curve.append((epoch.number, value))
    across = min(len(panels), 2)
    down = -(-len(panels) // across)
    figure = _figure(2.9 * down)
    for place, ((phase, metric), curves) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(down, across, place, xlabel="epoch", ylabel=metric)
        axes.set_title("final run" if phase == "train" else phase, fontsize="medium")
        for part, points in curves.items():
            axes.plot(*np.transpose(points), ".-", color=COLOURS[part], label=part, markersize=4)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.legend(frameon=False)
    return _data_url(figure)


def by_activity(groups: dict[str, dict[str, Any]], metric: str) -> str:
    figure = _figure(3)
    axes = figure.add_subplot(xlabel="the user's training ratings", ylabel=metric)
    for label, name, part in ("baseline", BASELINE + metric, "train"), ("model", metric, "test"):
        values = [scores[name] for scores in groups.values()]
        axes.plot(range(len(groups)), values, "o-", color=COLOURS[part], label=label)
    axes.set_xticks(range(len(groups)), list(groups))
    axes.legend(frameon=False)
    return _data_url(figure)


def time_spent(seconds: dict[str, float]) -> str:
    stages = {name: spent for name, spent in seconds.items() if name != "total" and spent > 0}
    stages["other"] = max(seconds.get("total", 0) - sum(stages.values()), 0)
    figure = _figure(0.8 + 0.28 * len(stages))
    axes = figure.add_subplot(xlabel=f"seconds, of {sum(stages.values()):.2f} in all")
    bars = axes.barh(list(stages), list(stages.values()), color=COLOURS["test"])
    axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.margins(x=0.1)
    axes.invert_yaxis()
    return _data_url(figure)


def heat_map(means: np.ndarray) -> str:
    """Clusters are put in the order of their average, so that a pattern shows."""
    figure, means = _figure(6), np.ma.masked_invalid(means)
    rows, columns = (np.ma.argsort(-means.mean(axis=axis)) for axis in (1, 0))
    axes = figure.add_subplot(xlabel="item cluster", ylabel="user cluster")
    image = axes.imshow(means[rows][:, columns], aspect="auto", interpolation="nearest")
    for set_ticks, order in (axes.set_yticks, rows), (axes.set_xticks, columns):
        places = np.arange(0, len(order), -(-len(order) // 24))
        set_ticks(places, order[places])
    figure.colorbar(image, label="block mean")
    return _data_url(figure)
