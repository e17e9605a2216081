import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import gpucf
from gpucf.cli.app import COMMANDS
from tests.fpsgd.test_training import fpsgd
from tests.planted import FACTORS, planted, planted_triples, write_csv

QUICK = ["--factors", FACTORS, "--device", "cpu", "--threads", 2]


@pytest.fixture
def ratings(tmp_path):
    return write_csv(tmp_path / "ratings.csv", *planted_triples())


def test_the_command_gives_pythons_model_and_one_json_object(command, ratings, tmp_path):
    flags = ["--test-size", 0.2, "--epochs", 4, "--json", "--output", tmp_path / "model.npz"]
    status, out, errors = command("train", ratings, *QUICK, *flags)
    summary, expected = json.loads(out), fpsgd(epochs=4).fit(planted(), test_size=0.2)
    assert status == 0
    np.testing.assert_array_equal(gpucf.load(flags[-1]).item_factors, expected.item_factors)
    for key in (
        "ratings",
        "users",
        "items",
        "device",
        "ranks",
        "epochs",
        "test_rmse",
        "baseline_rmse",
    ):
        assert summary[key] == expected.summary[key]
    seconds = summary["seconds"]
    assert 0 < sum(seconds[k] for k in ("read", "prepare", "compile", "train")) <= seconds["total"]
    assert "test rmse" in errors
    assert "cpu" in errors


def test_the_demo_is_labelled_as_synthetic(command):
    status, out, errors = command("train", *QUICK, "--epochs", 1)
    assert status == 0
    assert "synthetic" in out
    assert "synthetic" in errors
    assert "baseline" in out


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["absent.csv"], "absent.csv"),
        (["--test", "absent.csv"], "absent.csv"),
        (["--factors", "many"], "--factors"),
        (["--test-size", "20"], "between 0 and 1"),
        (["--device", "gpu"], "cuda:N"),
        (["--device", "cuda:99"], "cuda:99|--device cpu"),
        (["--learning-rate", "100"], "diverged in epoch"),
        (["--basis", "2"], "--algorithm coclustering"),
        (["--facters", "2"], "--facters"),
        (["--output", "absent/model.npz"], "folder does not exist"),
    ],
)
def test_a_mistake_gives_one_message_and_keeps_the_model(command, ratings, tmp_path, flags, cause):
    model = tmp_path / "model.npz"
    model.write_bytes(b"old")
    status, out, errors = command("train", *QUICK, "--output", model, *flags, ratings)
    assert status != 0
    assert not out
    assert errors.count("gpucf: error:") == 1
    assert any(word in errors.splitlines()[-1] for word in cause.split("|"))
    assert model.read_bytes() == b"old"


def test_the_output_may_not_be_the_ratings(command, ratings):
    status, _, errors = command("train", ratings, "--output", ratings)
    assert (status, "also an input" in errors) == (2, True)
    status, _, errors = command("train", ratings.parent, "--output", ratings.parent / "model.npz")
    assert (status, "would read it as data" in errors) == (2, True)


def test_help_imports_nothing_heavy():
    script = f"""
import contextlib, sys
from gpucf.cli.app import main
for name in {list(COMMANDS)}:
    with contextlib.suppress(SystemExit):
        main([name, "--help"])
sys.exit(" ".join({{"numpy", "numba", "pyarrow", "rich"}} & set(sys.modules)) or 0)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.count("usage: gpucf") == len(COMMANDS)


def test_ctrl_c_ends_training_cleanly(ratings, tmp_path):
    words = [sys.executable, "-m", "gpucf.train", ratings, *QUICK, "--epochs", 10**6]
    words += ["--output", tmp_path / "model.npz"]
    with subprocess.Popen(
        list(map(str, words)),
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        next(line for line in process.stderr if "train rmse" in line)
        process.send_signal(signal.SIGINT)
        errors = process.stderr.read()
    assert process.returncode == 130
    assert errors.endswith("Interrupted.\n")
    assert not (tmp_path / "model.npz").exists()


def test_doctor_covers_each_part_and_gives_a_reason_for_each(command):
    status, out, _ = command("doctor", "--json")
    findings = json.loads(out)
    assert status == 0
    assert {"threads", "vector width", "driver", "CuPy", "MPI", "NCCL"} <= findings.keys()
    assert findings["threads"]["usable"]
    assert all(finding["detail"] for finding in findings.values())


@pytest.mark.parametrize("flags", [QUICK, ["--algorithm", "coclustering", "--device", "cpu"]])
def test_a_second_process_compiles_nothing(command, ratings, flags):
    words = ["train", ratings, *flags, "--epochs", 1]
    assert command(*words)[0] == 0
    result = subprocess.run(
        [sys.executable, "-m", "gpucf", *map(str, words)],
        capture_output=True,
        text=True,
        env=os.environ | {"NUMBA_DEBUG_CACHE": "1"},
    )
    assert "data loaded" in result.stdout
    assert "data saved" not in result.stdout
