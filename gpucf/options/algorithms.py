"""The algorithms by name, without importing any of them."""

from typing import NamedTuple

from gpucf.options.coclustering import CoClusteringOptions
from gpucf.options.training import FPSGDOptions, TrainingOptions


class Algorithm(NamedTuple):
    model: str  # the class's public name
    options: type[TrainingOptions]


ALGORITHMS = {
    "fpsgd": Algorithm("FPSGD", FPSGDOptions),
    "coclustering": Algorithm("CoClustering", CoClusteringOptions),
}
