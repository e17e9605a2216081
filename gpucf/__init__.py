"""Recommender models from ratings: FPSGD matrix factorization and Bregman co-clustering."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpucf.data.ratings import Ratings as Ratings
    from gpucf.data.reading import read_ratings as read_ratings
    from gpucf.errors import GpucfError as GpucfError
    from gpucf.models.coclustering.model import CoClustering as CoClustering
    from gpucf.models.fpsgd.model import FPSGD as FPSGD
    from gpucf.models.loading import load as load
    from gpucf.models.loading import update_file as update_file
    from gpucf.models.publishing import publish as publish
    from gpucf.models.tuning import tune as tune

__version__ = "0.1.0"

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
    "update_file": "gpucf.models.loading",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gpucf' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
