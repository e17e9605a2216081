import tomllib

import pytest

import gpucf
from gpucf.fpsgd.cpu.passes import CpuFactorKernels
from tests.fpsgd.test_training import fpsgd
from tests.planted import FACTORS, planted, planted_triples, write_csv


def test_the_search_blocks_once_prunes_and_reports_a_score_that_training_repeats(monkeypatch):
    calls, block = [], CpuFactorKernels.block
    monkeypatch.setattr(CpuFactorKernels, "block", lambda *a: calls.append(1) or block(*a))
    train, validation = planted().split(0.2)
    tuned = gpucf.tune(fpsgd(prior=30), train, validation=validation, trials=20)
    assert len(calls) == 1
    assert len(tuned.trials) == 20
    assert any(trial["rmse"] is None for trial in tuned.trials)
    assert tuned.score < tuned.default_score
    assert tuned.options["prior"] == 30
    again = fpsgd(**tuned.options).fit(train, validation=validation, test=validation)
    assert again.summary["test_rmse"] == pytest.approx(tuned.score)


@pytest.mark.parametrize("flags", [["--factors", FACTORS], ["--algorithm", "coclustering"]])
def test_train_takes_the_file_that_tune_writes_and_flags_win(command, tmp_path, flags):
    ratings = write_csv(tmp_path / "ratings.csv", *planted_triples())
    config, model = tmp_path / "best.toml", tmp_path / "model.npz"
    common = [ratings, "--device", "cpu", "--test-size", 0.1]
    assert command("tune", *common, *flags, "--trials", 3, "--seed", 4, "--output", config)[0] == 0
    assert command("train", *common, "--config", config, "--seed", 5, "--output", model)[0] == 0
    written, loaded = tomllib.loads(config.read_text()), gpucf.load(model)
    assert written.pop("algorithm") == loaded.algorithm
    assert written["seed"] == 4
    assert written | {"seed": 5} == {name: loaded.options[name] for name in written}


@pytest.mark.parametrize(
    ("text", "message"),
    [("factor = 8", "Did you mean factors"), ("factors = 0", "factors"), ("factors = ", "line 1")],
)
def test_a_faulty_config_is_named(command, tmp_path, text, message):
    (tmp_path / "best.toml").write_text(text + "\n")
    status, _, errors = command("train", "--config", tmp_path / "best.toml")
    assert status == 2
    assert "best.toml" in errors
    assert message in errors


def test_a_flag_for_both_penalties_wins_over_the_files_two(command, tmp_path):
    ratings, model = write_csv(tmp_path / "ratings.csv", *planted_triples()), tmp_path / "model.npz"
    (tmp_path / "best.toml").write_text(f"user_regularization = 0.5\nfactors = {FACTORS}\n")
    flags = ["--config", tmp_path / "best.toml", "--regularization", 0.25, "--epochs", 1]
    assert command("train", ratings, *flags, "--output", model)[0] == 0
    assert gpucf.load(model).parameters.user_regularization == 0.25
