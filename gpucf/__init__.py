"""Recommender models from ratings: FPSGD matrix factorization and Bregman co-clustering."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpucf.errors import GpucfError as GpucfError

# Imported on first use, so that `gpucf --help` does not wait for NumPy and numba.
_HOMES = {
    "CoClustering": "gpucf.models.coclustering.model",
    "FPSGD": "gpucf.models.fpsgd.model",
    "GpucfError": "gpucf.errors",
    "Ratings": "gpucf.data.ratings",
    "load": "gpucf.models.loading",
    "publish": "gpucf.models.publishing",
    "read_ratings": "gpucf.data.reading",
    "tune": "gpucf.models.tuning",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gpucf' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
