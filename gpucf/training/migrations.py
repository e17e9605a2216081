"""Brings the runs of a checkpoint from an earlier format up to date."""

from dataclasses import replace
from typing import Any

from gpucf.training.driver import Run, State


def migrated(runs: list[Run], header: dict[str, Any]) -> list[Run]:
    """Before format 3, FPSGD made several runs. Their latest factors become its one run.

    With a given number of epochs, that run goes on where it was. Otherwise its length and its
    penalty are yet to be chosen, so it begins at its first epoch, from those factors.
    """
    options = header["options"]
    if header["version"] >= 3 or options["algorithm"] != "fpsgd":
        return runs
    choices = [run for run in runs if run.name.startswith("choices")]
    for run in reversed(runs):
        state = run.current or run.kept
        if not run.name.startswith("choices") and state.shared:
            is_continued = options["epochs"] and not run.epochs[-1].validation
            done = run.epochs[: options["epochs"] - 1] if is_continued else []
            epochs = [replace(epoch, phase="train") for epoch in done]
            return [*choices, Run("train", epochs, State({}, {}), state)]
    return choices
