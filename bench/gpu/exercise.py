"""Launches every kernel on small data, and compares the held-out scores with the CPU's.

It is what compute-sanitizer and the MPI launcher run: python bench/gpu/exercise.py [COMM]
"""

import sys
from typing import Any

import numpy as np

import gpucf
from gpucf.als.cuda.self_check import als_check
from gpucf.data.synthetic import Shape, synthetic_triples
from gpucf.device.cuda.backend import CudaBackend
from gpucf.device.cuda.probe import import_cupy

SHAPE = Shape(users=301, items=157, ratings=9_000)
TOLERANCE = 0.02
EVERYWHERE = [
    (gpucf.FPSGD, {"factors": 128}),
    (gpucf.CoClustering, {"choices": False}),
    (gpucf.ALS, {}),
]
ON_ONE_RANK = [
    (gpucf.FPSGD, {"factors": 8, "non_negative": True, "l1": 0.001, "choices": False}),
    (gpucf.FPSGD, {"factors": 8, "loss": "bpr"}),
    (gpucf.CoClustering, {"divergence": "i-divergence", "choices": False}),
]


def main(comm: Any = "none") -> None:
    if comm == "none":
        import_cupy().cuda.set_allocator(None)  # the pool would hide overruns from the sanitizer
        als_check(48).run(CudaBackend(0))
    ratings = gpucf.Ratings.from_arrays(*synthetic_triples(SHAPE))
    for kind, options in EVERYWHERE + ON_ONE_RANK if comm == "none" else EVERYWHERE:
        ours, expected = (
            kind(epochs=3, **options, **where).fit(ratings, test_size=0.2)
            for where in ({"device": "cuda", "comm": comm}, {"device": "cpu", "comm": "none"})
        )
        metric = "test_rmse" if "test_rmse" in expected.summary else "test_precision_at_10"
        scores = ours.summary[metric], expected.summary[metric]
        print(f"{kind.__name__} {options}, {ours.summary['ranks']} ranks: {metric} {scores}")
        slack = 0 if metric == "test_rmse" else 0.03  # few clicks are held out
        np.testing.assert_allclose(*scores, rtol=TOLERANCE, atol=slack, equal_nan=False)
        if comm == "none":
            ours.recommend(ours.user_ids[:50], n=10)


if __name__ == "__main__":
    main(*sys.argv[1:])
