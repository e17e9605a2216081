"""`gpucf train` as real processes."""

import json
import signal
from itertools import takewhile

import numpy as np
import pytest

import gpucf
from tests.planted import FACTORS, planted_triples, write_csv
from tests.ranks.launching import mpiexec, started
from tests.ranks.models import assert_same_model, small
from tests.ranks.threads import run_ranks

TRAIN = ("-m", "gpucf.train")
FAULTY = ("-m", "tests.ranks.faulty_train")
SMALL = ("--factors", FACTORS, "--device", "cpu", "--threads", 1)


@pytest.fixture
def folder(tmp_path):
    """Three files of ratings, in no order."""
    (folder := tmp_path / "ratings").mkdir()
    columns = planted_triples()
    for number, rows in enumerate(
        np.array_split(np.random.default_rng(0).permutation(len(columns[0])), 3)
    ):
        write_csv(folder / f"part-{number}.csv", *(column[rows] for column in columns))
    return folder


def test_a_preempted_job_continues_and_writes_one_model(command, folder, tmp_path):
    output, checkpoint = tmp_path / "model.npz", tmp_path / "job.checkpoint"
    common = (folder, *SMALL, "--test-size", 0.1, "--output", output, "--json")
    assert command("train", *common, "--epochs", 1)[0] == 0
    words = (*common, "--epochs", 8, "--checkpoint", checkpoint, "--max-regression", 0)

    status, out, err = mpiexec(2, *FAULTY, "SIGTERM", *words)
    assert (status, out, err.count("Stopped by SIGTERM after train epoch 2")) == (143, "", 1)
    assert gpucf.load(output).summary["epochs"] == 1

    status, out, err = mpiexec(2, *TRAIN, *words)
    assert status == 0, err
    assert [err.count(note) for note in ("Read ", "Continuing from", "Saved the")] == [1, 1, 1]
    summary, ratings = json.loads(out), gpucf.read_ratings(folder)
    assert (summary["ranks"], summary["comm"], summary["users"]) == (2, "mpi", 300)
    assert summary["train_seconds"].keys() == {"computing", "waiting"}
    assert summary["comparison"]["new"] == pytest.approx(summary["test_rmse"])
    unbroken = run_ranks(2, lambda comm: small(epochs=8, comm=comm).fit(ratings, test_size=0.1))
    assert_same_model(gpucf.load(output), unbroken[0])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.npz", "ratings"]


def test_a_signal_to_the_launcher_leaves_a_checkpoint(folder, tmp_path):
    checkpoint = tmp_path / "job.checkpoint"
    words = ("--epochs", 1_000_000, "--checkpoint", checkpoint, "--output", tmp_path / "model.npz")
    with started(2, *TRAIN, folder, *SMALL, "--no-choices", *words) as job:
        notes = "".join(takewhile(lambda line: "epoch" not in line, job.stderr))
        stop = signal.SIGUSR1 if "send mpiexec SIGUSR1" in notes else signal.SIGTERM
        job.send_signal(stop)
        err = job.stderr.read()
        job.wait(30)
    assert err.count(f"Stopped by {stop.name}") == 1 and checkpoint.exists()
    assert job.returncode == 143


def test_processors_with_vectors_of_different_widths_train_together():
    status, _, err = mpiexec(2, "-m", "tests.ranks.mixed_processors")
    assert status == 0, err


def test_a_bad_line_that_one_rank_reads_is_reported_once(folder):
    last = folder / "part-2.csv"
    text = last.read_text()
    last.write_text(text + "1,2,n/a\n")
    status, out, err = mpiexec(3, *TRAIN, folder, *SMALL)
    assert (status, out, len(err.splitlines())) == (1, "", 1)
    assert f"part-2.csv, line {len(text.splitlines()) + 1}" in err


@pytest.mark.parametrize(
    ("fault", "words"), [("raise", "Rank 1 failed with ZeroDivisionError"), ("SIGKILL", "")]
)
def test_a_rank_that_fails_ends_the_job_and_spares_the_old_model(folder, tmp_path, fault, words):
    (output := tmp_path / "model.npz").write_bytes(b"yesterday's")
    status, _, err = mpiexec(2, *FAULTY, fault, folder, *SMALL, "--output", output)
    assert status != 0 and "Training on" in err and words in err
    assert output.read_bytes() == b"yesterday's"


@pytest.mark.parametrize("ranks", [None, 2])
def test_ctrl_c_stops_cleanly(folder, tmp_path, ranks):
    words = (folder, *SMALL, "--epochs", 1_000_000, "--output", tmp_path / "model.npz")
    with started(ranks, *TRAIN, *words) as job:
        next(line for line in job.stderr if "epoch" in line)
        job.send_signal(signal.SIGINT)
        err = job.stderr.read()
        assert job.wait(30) != 0
    assert err.count("Interrupted.") == 1 and "Traceback" not in err
    assert [path.name for path in tmp_path.iterdir()] == ["ratings"]
