import json
import subprocess
import sys

import numpy as np
import pytest

from bench import gpu_check
from bench.gpu.fits import require_accuracy
from bench.gpu.hogwild import FACTORS, HogwildKernels
from bench.gpu.step import MARK, STEPS, Run, StepFailed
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
    steps = "fpsgd", "als", "sweep", "top", "nccl"
    words = sys.executable, gpu_check.__file__, *steps, "--emulated", "--output", output
    subprocess.run(words, cwd=tmp_path, check=True)
    report = json.loads(output.read_text())
    assert report["note"].startswith("EMULATED")
    assert report["gpu"] == "Emulated GPU"
    assert report["commit"]
    assert (
        report["fpsgd_updates_per_second"] is report["coclustering_seconds_per_iteration"] is None
    )
    assert abs(report["steps"]["fpsgd"]["netflix, worse than the cpu by"]) < 0.01
    assert report["steps"]["sweep"]["hogwild, 48 warps, rate x 1.0"]["updates_per_second"] > 0


def test_a_step_that_hangs_keeps_its_figures_and_the_next_one_runs(tmp_path, monkeypatch):
    python = tmp_path / "python"  # in the place of each step's process
    python.write_text(f"""#!/bin/sh
        echo '{MARK}["early", 1]'
        case "$*" in *card) sleep 1000;; esac""")
    python.chmod(0o700)
    monkeypatch.setattr(sys, "executable", str(python))
    monkeypatch.setitem(STEPS, "card", STEPS["card"]._replace(seconds=2))
    report = gpu_check.Report(tmp_path / "gpu.json", "commit", emulated=True)
    gpu_check.run_steps(Run(tmp_path, emulated=True), report, ["card", "small"], budget=200)
    saved = json.loads((tmp_path / "gpu.json").read_text())
    assert saved["failed"] == ["card"] and "Killed" in saved["steps"]["card"]["error"]
    assert saved["steps"]["card"]["early"] == saved["steps"]["small"]["early"] == 1


@pytest.mark.parametrize(
    ("metric", "score"), [("rmse", 1.004), ("rmse", np.nan), ("ndcg_at_10", 0.98)]
)
def test_accuracy_is_asserted(tmp_path, metric, score):
    run, key = Run(tmp_path, emulated=False), f"test_{metric}"
    require_accuracy(run, "fit", {key: 1.001}, {key: 1.0})
    with pytest.raises(StepFailed, match=metric):
        require_accuracy(run, "fit", {key: score}, {key: 1.0})
