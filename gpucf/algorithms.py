"""The registry of algorithms. It imports none of them until asked, so `--help` is quick.

The algorithm `name` is the folder gpucf/name. With `Name` as its entry here, its options.py has
`NameOptions`, its model.py has `Name`, and its parameters.py has `NameParameters`.
"""

from importlib import import_module
from typing import Any

ALGORITHMS = {
    "fpsgd": "FPSGD",
    "coclustering": "CoClustering",
    "als": "ALS",
}


def options_class(algorithm: str) -> Any:
    return _find(algorithm, "options", "Options")


def model_class(algorithm: str) -> Any:
    return _find(algorithm, "model", "")


def parameters_class(algorithm: str) -> Any:
    return _find(algorithm, "parameters", "Parameters")


def _find(algorithm: str, module: str, suffix: str) -> Any:
    return getattr(import_module(f"gpucf.{algorithm}.{module}"), ALGORITHMS[algorithm] + suffix)
