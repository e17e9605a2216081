"""An algorithm is one folder and one line in the registry."""

import json
from pathlib import Path

import pytest

import gpucf
from gpucf.algorithms import ALGORITHMS
from gpucf.errors import ModelFileError
from tests.planted import planted_triples, write_csv
from tests.trained_models import table


def test_every_command_serves_a_new_algorithm(command, tmp_path, monkeypatch):
    monkeypatch.setattr(
        gpucf, "__path__", [*gpucf.__path__, str(Path(__file__).with_name("plugins"))]
    )
    monkeypatch.setitem(ALGORITHMS, "svd", "SVD")
    ratings, model = write_csv(tmp_path / "ratings.csv", *planted_triples()), tmp_path / "model.npz"
    train = "train", ratings, "--algorithm", "svd", "--test-size", 0.1, "--output", model, "--json"
    assert "from 1 to 50" in command(*train, "--factors", 51)[2]  # FPSGD has a --factors too
    assert "an option of fpsgd" in command(*train, "--l1", 0.1)[2]
    summary = json.loads(command(*train, "--factors", 4)[1])
    assert summary["test_rmse"] < 0.7 * summary["baseline_rmse"]
    assert json.loads(command(*train, "--max-regression", 0)[1])["comparison"]["regression"] < 0

    today = write_csv(tmp_path / "today.csv", [900] * 5, range(5), [5, 1, 4, 2, 3])
    assert command("update", model, today, "--output", model)[0] == 0
    assert len(table(command("recommend", model, "--user", 900)[1])) == 10
    assert len(table(command("similar", model, "--item", 1)[1])) == 10
    assert "rmse" in command("evaluate", model, ratings)[1]
    assert "svd" in command("report", model, ratings)[1]
    monkeypatch.delitem(ALGORITHMS, "svd")
    with pytest.raises(ModelFileError, match="Upgrade gpucf"):
        gpucf.load(model)
