"""Files that a release wrote must open, whole, in every later one."""

import json
import shutil

import numpy as np
import pytest

import gpucf
from gpucf.trained.archive import FORMAT_VERSION
from tests.formats.samples import CHECKPOINTS, HERE, ITEMS, MODELS, USERS, answers, ratings
from tests.planted import FACTORS, write_csv


def in_every_version(samples):
    cases = [
        (v, name) for name in samples for v in range(samples[name].since, samples[name].until + 1)
    ]
    return pytest.mark.parametrize(("version", "name"), cases)


@in_every_version(MODELS)
def test_a_released_model_answers_as_it_did_and_can_be_built_on(version, name, tmp_path):
    folder, sample = HERE / str(version), MODELS[name]
    model = gpucf.load(folder / f"{name}.npz", device="cpu")
    model.save(tmp_path / "again.npz")
    for opened in (model, gpucf.load(tmp_path / "again.npz", device="cpu")):
        expected = json.loads((folder / f"{name}.json").read_text())
        found = answers(opened, sample.seen)
        assert found.pop("predictions") == pytest.approx(expected.pop("predictions"), rel=1e-5)
        assert found == expected
    warm = sample.make(epochs=6).fit(ratings(clicks=sample.clicks), warm_start=model)
    model.update(
        gpucf.Ratings.from_arrays(["new", "new"], [1, 2], None if sample.clicks else [5, 1])
    )
    assert np.isfinite([*warm.predict(USERS, ITEMS), *model.predict("new", [1, 2])]).all()


@in_every_version(CHECKPOINTS)
def test_a_released_checkpoint_is_continued(version, name, tmp_path):
    path, sample = (
        shutil.copy(HERE / str(version) / f"{name}.checkpoint", tmp_path),
        CHECKPOINTS[name],
    )
    ran = []
    model = sample.fit(ran.append, checkpoint=path)
    if sample.until < FORMAT_VERSION:  # its plan is gone, so only its factors carry over
        fresh = sample.fit(lambda epoch: None)
        assert not np.array_equal(model.item_factors, fresh.item_factors)
        errors = [one.evaluate(ratings(44, 24))["rmse"] for one in (model, fresh)]
        assert errors[0] < 1.02 * errors[1]
        return
    assert ran[0].phase.startswith(sample.phase)
    assert ran[0].number == sample.stopped_in
    assert len(model.history) > len(ran)
    assert model.history[-len(ran) :] == ran
    assert model.history[-1].number == (sample.epochs or model.summary["epochs"])


def test_the_command_continues_a_checkpoint_from_before_auto_and_choices(command, tmp_path):
    path = shutil.copy(HERE / "1" / "fpsgd.checkpoint", tmp_path)
    data = write_csv(tmp_path / "ratings.csv", *ratings().to_arrays())
    words = "--factors", FACTORS, "--epochs", 6, "--output", tmp_path / "model.npz"
    status, _, err = command("train", data, "--checkpoint", path, *words)
    assert status == 0 and "Continuing from" in err
