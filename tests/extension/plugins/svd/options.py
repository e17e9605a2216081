from dataclasses import dataclass

from gpucf.options.declare import option, whole
from gpucf.options.training import TrainingOptions


@dataclass(kw_only=True, eq=False)
class SVDOptions(TrainingOptions):
    factors: int = option(3, whole(1, 50), "singular values to keep")
