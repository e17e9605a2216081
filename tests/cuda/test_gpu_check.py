import json
import subprocess
import sys

import numpy as np

from bench.gpu.checks import ROOT
from bench.gpu.hogwild import FACTORS, HogwildKernels
from gpucf.fpsgd.kernels import UpdateRule
from tests.fpsgd.cuda_problems import STILL, Problem


def test_the_baseline_makes_the_products_update(gpu):
    """No two ratings share a row, so only half precision tells the two apart."""
    table = np.where(np.eye(70), np.linspace(-2, 2, 70), np.nan)
    step_sizes = STILL._replace(rate=0.1, bias_rate=0.05)
    ours, theirs = (Problem(gpu, table, UpdateRule(FACTORS)) for _ in range(2))
    baseline = HogwildKernels(gpu, UpdateRule(FACTORS), warps_per_multiprocessor=4)
    theirs.blocked = baseline.block(theirs.matrix, theirs.layout, 0.0, 1.0, key=0)
    np.testing.assert_allclose(theirs.train(step_sizes), ours.train(step_sizes), rtol=1e-3)
    for got, expected in zip(
        [*theirs.users, *theirs.items], [*ours.users, *ours.items], strict=True
    ):
        np.testing.assert_allclose(got.get(), expected.get(), atol=5e-4, equal_nan=False)


def test_an_emulated_run_is_labelled_and_claims_no_speed(tmp_path):
    output = tmp_path / "gpu.json"
    steps = "bandwidth", "fpsgd", "coclustering", "sweep", "top"
    words = sys.executable, ROOT / "bench/gpu_check.py", *steps, "--emulated", "--output", output
    subprocess.run(words, cwd=tmp_path, check=True)
    report = json.loads(output.read_text())
    assert report["note"].startswith("EMULATED")
    assert report["gpu"] == "Emulated GPU"
    assert report["commit"]
    assert (
        report["fpsgd_updates_per_second"] is report["coclustering_seconds_per_iteration"] is None
    )
    assert abs(report["steps"]["fpsgd"]["rmse_over_cpu"]) < 0.01
    assert report["steps"]["sweep"]["best_hogwild"]["updates_per_second"] > 0
