"""Recommender models from ratings and clicks: FPSGD, Bregman co-clustering and weighted ALS."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gpucf import errors as errors
from gpucf.algorithms import ALGORITHMS

if TYPE_CHECKING:
    from gpucf.als.model import ALS as ALS
    from gpucf.auto import Auto as Auto
    from gpucf.coclustering.model import CoClustering as CoClustering
    from gpucf.converting import convert as convert
    from gpucf.data.ratings import Ratings as Ratings
    from gpucf.data.synthetic import demo_ratings as demo_ratings
    from gpucf.device.picking import check_device as check_device
    from gpucf.diagnosis import diagnose as diagnose
    from gpucf.errors import GpucfError as GpucfError
    from gpucf.evaluation.scores import format_scores as format_scores
    from gpucf.fpsgd.model import FPSGD as FPSGD
    from gpucf.io.reading import read_pairs as read_pairs
    from gpucf.io.reading import read_ratings as read_ratings
    from gpucf.io.table_writer import to_frame as to_frame
    from gpucf.io.table_writer import write_table as write_table
    from gpucf.loading import load as load
    from gpucf.loading import remove_users as remove_users
    from gpucf.loading import update_file as update_file
    from gpucf.model import Model as Model
    from gpucf.options.reading import ReadOptions as ReadOptions
    from gpucf.workflows import publish as publish
    from gpucf.workflows import tune as tune

__version__ = "0.1.0"

# Imported on first use, so that `gpucf --help` does not wait for NumPy and numba.
_HOMES = {name: f"{folder}.model" for folder, name in ALGORITHMS.items()} | {
    "Auto": "auto",
    "GpucfError": "errors",
    "Model": "model",
    "Ratings": "data.ratings",
    "ReadOptions": "options.reading",
    "check_device": "device.picking",
    "convert": "converting",
    "demo_ratings": "data.synthetic",
    "diagnose": "diagnosis",
    "format_scores": "evaluation.scores",
    "load": "loading",
    "publish": "workflows",
    "read_pairs": "io.reading",
    "read_ratings": "io.reading",
    "remove_users": "loading",
    "to_frame": "io.table_writer",
    "tune": "workflows",
    "update_file": "loading",
    "write_table": "io.table_writer",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gpucf' has no attribute {name!r}")
    return getattr(import_module(f"gpucf.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
