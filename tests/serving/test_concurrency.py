import copy
import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpucf
from gpucf import Ratings
from gpucf.data.ids import IdMap
from gpucf.errors import StaleModelError
from tests.planted import write_csv
from tests.trained_models import held_out, trained


def newcomer(user):
    return Ratings.from_arrays([user] * 3, [1, 2, 3], [5, 1, 4])


CALLS = {
    "predict": lambda model: model.predict(np.arange(50), np.arange(50)),
    "recommend": lambda model: model.recommend(np.arange(50)),
    "recommend_from": lambda model: model.recommend_from([4, 9], [5, 1]),
    "similar_users": lambda model: model.similar_users([1, 2]),
    "evaluate": lambda model: model.evaluate(held_out()),
    "labels": lambda model: model.user_labels_of(np.arange(50)),
}


@pytest.mark.parametrize(
    ("kind", "call"),
    [("fpsgd", call) for call in list(CALLS)[:-1]] + [("coclustering", call) for call in CALLS],
)
def test_a_call_sees_one_whole_model_though_an_update_lands_in_it(kind, call, monkeypatch):
    model, lookup = trained(kind), IdMap.lookup
    expected = CALLS[call](trained(kind))

    def lookup_then_update(ids, wanted):
        monkeypatch.undo()
        model.update(Ratings.from_arrays([-1, 299], [1, -1], [5, 5]))  # ids that sort first
        return lookup(ids, wanted)

    monkeypatch.setattr(IdMap, "lookup", lookup_then_update)
    np.testing.assert_equal(CALLS[call](model), expected)
    assert model.user_ids[0] == -1


def test_updates_from_many_threads_are_all_kept(saved):
    model = gpucf.load(saved)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda user: model.update(newcomer(user)).save(saved), range(-20, 0)))
        list(pool.map(lambda user: gpucf.update_file(saved, newcomer(user)), range(-40, -20)))
    assert gpucf.load(saved).user_ids[:41].tolist() == list(range(-40, 1))
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert twin.update(newcomer(-99)).user_ids[0] == -99


def test_update_commands_take_turns_and_build_on_the_newest_model(saved, tmp_path):
    pipes = [tmp_path / name for name in ("a.csv", "b.csv")]
    commands = []
    for pipe in pipes:
        os.mkfifo(pipe)
        words = [sys.executable, "-m", "gpucf", "update", saved, pipe, "--output", saved]
        commands.append(subprocess.Popen(words))
    with pipes[0].open("w") as first, pipes[1].open("w") as second:  # both have begun
        trained("coclustering").save(saved)
        for user, file in (-1, first), (-2, second):
            file.write(write_csv(tmp_path / "rows", *newcomer(user).to_arrays()).read_text())
    assert [command.wait() for command in commands] == [0, 0]
    model = gpucf.load(saved)
    assert (model.algorithm, model.user_ids[:3].tolist()) == ("coclustering", [-2, -1, 0])


@pytest.mark.parametrize("published", ["in place", "by a link"])
def test_an_updated_model_never_goes_back_over_a_newer_file(saved, tmp_path, published):
    path, tonights = tmp_path / "current.npz", tmp_path / "tonight.npz"
    path.symlink_to(saved)
    yesterdays, updated = gpucf.load(path), gpucf.load(path).update(newcomer(-1))
    trained("coclustering").save(tonights)
    if published == "in place":
        shutil.copy(tonights, path)
    else:
        path.unlink()
        path.symlink_to(tonights)
    with pytest.raises(StaleModelError, match="update_file"):
        updated.save(path)
    assert gpucf.load(path).algorithm == "coclustering"
    yesterdays.save(path)  # a roll-back is meant
    updated.save(path)
    assert gpucf.load(path).user_ids[0] == -1
