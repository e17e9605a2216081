"""Trains FPSGD with vectors of 8 lanes on rank 0, and of 16 on the others.

The vectors are LLVM's generic ones, so either width runs on any processor.
"""

from gpucf.comm import launch
from gpucf.jit import vectors

if __name__ == "__main__":
    vectors.LANES = 16 if launch.launch().rank else 8  # before any kernel's module takes it

    from tests.planted import planted
    from tests.ranks.models import small

    ratings, held_out = planted().split(0.1)
    model = small(factors=100, epochs=20, choices=False).fit(ratings, test=held_out)
    assert model.summary["test_rmse"] < model.summary["baseline_rmse"]
