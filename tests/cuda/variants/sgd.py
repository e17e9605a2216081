from gpucf.fpsgd.cuda.tuning import Tuning
from gpucf.fpsgd.kernels import UpdateRule
from gpucf.fpsgd.losses import LOSSES

# The widths at which a lane has the most to hold for its block's size, and every other option.
RULES = [
    *(UpdateRule(factors) for factors in (64, 96, 128, 640, 1024)),
    *(UpdateRule(factors, "bpr") for factors in (32, 128, 384, 1024)),
    *(UpdateRule(32, loss) for loss in LOSSES),
    UpdateRule(128, "kl", l1=0.1, non_negative=True),
]

VARIANTS = [("sgd.cu", Tuning.default(rule).constants(rule)) for rule in RULES]
