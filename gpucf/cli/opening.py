"""Opens the model that a command is to use."""

from typing import Any

from gpucf import runtime
from gpucf.models.base import Model
from gpucf.models.loading import load


def open_model(path: str, running: dict[str, Any], seen: bool = True) -> Model:
    """A GPU that was asked for and is missing is reported now, even if the job needs none."""
    model = load(path, seen=seen, **running)
    if model.device.startswith("cuda"):
        runtime.pick_backend(model)
    return model
