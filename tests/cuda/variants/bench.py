from dataclasses import replace

from bench.gpu import hogwild, sweep
from gpucf.fpsgd.cuda.tuning import Tuning
from gpucf.fpsgd.kernels import UpdateRule

RULE = UpdateRule(hogwild.FACTORS)
SWEPT = [replace(Tuning.default(RULE), **changes).constants(RULE) for changes in sweep.TUNINGS]

VARIANTS = [
    (hogwild.SOURCE, {}),
    *(("sgd.cu", constants) for constants in SWEPT if constants != SWEPT[0]),
]
