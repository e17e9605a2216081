"""`fit` and `save` on several ranks."""

import copy
import pickle

import numpy as np
import pytest

import gpucf
from gpucf import Ratings
from gpucf.comm import streams
from gpucf.errors import DataError, GpucfError, OptionError, OutputError, SetupError
from tests.cuda.device import emulated_cupy
from tests.planted import planted, planted_triples
from tests.ranks.models import SMALL, assert_same_model, small
from tests.ranks.nccl_stand_in import emulated_nccl
from tests.ranks.threads import rank_futures, run_ranks

each_algorithm = pytest.mark.parametrize("algorithm", SMALL)


def assert_as_good(models, alone, test, tolerance=0.03):
    users, items, values = test.to_arrays()
    for model in models:
        for size in ("ratings", "users", "items"):
            assert model.summary[size] == alone.summary[size]
        score = model.summary["test_rmse"]
        assert score == pytest.approx(alone.summary["test_rmse"], rel=tolerance)
        assert score < 0.97 * model.summary["baseline_rmse"]
        rmse = np.sqrt(np.mean((model.predict(users, items) - values) ** 2))
        assert rmse == pytest.approx(score, rel=1e-4)


@each_algorithm
@pytest.mark.parametrize("size", [2, 3])
def test_ranks_that_pass_the_same_ratings_count_them_once_and_learn_as_much(algorithm, size):
    train, test = planted().split(0.1)

    def fit(comm="none"):
        return small(algorithm, epochs=20, comm=comm).fit(train, test=test)

    models = run_ranks(size, fit)
    assert_as_good(models, fit(), test)
    assert_same_model(models[0], models[-1])
    assert models[0].summary["ranks"] == size
    assert len(models[-1].recommend(0, n=5)[0]) == 5


@each_algorithm
@pytest.mark.parametrize(
    ("emulated", "device", "link"),
    [(emulated_nccl, "cuda", "nccl"), (emulated_cupy, "cuda:0", "threads")],
)
def test_two_ranks_train_on_emulated_gpus(algorithm, emulated, device, link):
    train, test = planted(users=150, items=60, density=0.4).split(0.1)

    def fit(comm):
        model = small(algorithm, epochs=18, comm=comm, device=device).fit(train, test=test)
        model.device = "cpu"
        return model

    with emulated():
        models = run_ranks(2, fit)
    assert_as_good(models, small(algorithm, epochs=18).fit(train, test=test), test, 0.08)
    second = "cuda:1" if link == "nccl" else "cuda:0"
    assert [model.summary["device"] for model in models] == ["cuda:0", second]
    assert models[0].summary["comm"] == link


@each_algorithm
def test_overlap_changes_no_bit(algorithm):
    ratings = planted()

    def fit(overlap):
        return run_ranks(
            2, lambda comm: small(algorithm, epochs=4, comm=comm, overlap=overlap).fit(ratings)
        )[0]

    assert_same_model(fit(True), fit(False))


@pytest.mark.parametrize("names", [False, True])
def test_parts_make_the_same_file_as_the_whole(tmp_path, monkeypatch, names):
    monkeypatch.setattr(streams, "CHUNK_BYTES", 2000)
    users, items, values = planted_triples()
    if names:  # the first part has only plain numbers
        users = np.array([f"u{user}" if user > 200 else str(user) for user in users])
    whole = Ratings.from_arrays(users, items, values)
    cut = len(values) // 3
    parts = [Ratings.from_arrays(users[at], items[at], values[at]) for at in np.s_[:cut, cut:]]

    def train(name, given):
        def work(comm):
            model = small(epochs=3, comm=comm).fit(given[comm.rank], test_size=0.1)
            model.save(tmp_path / name)
            return model, gpucf.load(tmp_path / name)

        return run_ranks(3, work)[2]

    in_memory, from_parts = train("parts.npz", [parts[0], None, parts[1]])
    assert_same_model(from_parts, train("whole.npz", [whole] * 3)[1])
    assert np.array_equal(from_parts.trained.seen.items, whole.matrix.columns)
    assert np.array_equal(in_memory.predict(users, items), from_parts.predict(users, items))
    with pytest.raises(GpucfError, match="Call save on every rank"):
        in_memory.recommend(users[0])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["parts.npz", "whole.npz"]


@each_algorithm
@pytest.mark.parametrize("clicks", [False, True])
def test_ranks_with_no_users_are_no_trouble(tmp_path, algorithm, clicks):
    users, items = ["ann", "ann", "ann", "bo", "bo"], [1, 2, 3, 1, 4]
    is_clicks = clicks and algorithm == "fpsgd"
    ratings = Ratings.from_arrays(users, items, None if is_clicks else [1, 2, 5, 4, 3])
    test = Ratings.from_arrays(["bo", "cy"], [2, 1], None if is_clicks else [3, 3])
    sizes = {"user_clusters": 2, "item_clusters": 2} if algorithm == "coclustering" else {}

    def work(comm):
        given = ratings if not clicks or comm.rank == 3 else None
        model = small(algorithm, comm=comm, **sizes).fit(given, test=test)
        model.save(tmp_path / "model.npz")

    run_ranks(4, work)
    model = gpucf.load(tmp_path / "model.npz")
    assert model.user_ids.tolist() == ["ann", "bo"]
    assert np.isfinite(model.predict(users, items)).all()
    assert sorted(model.recommend("bo", n=2)[0]) == [2, 3]


def test_a_model_of_several_ranks_can_be_pickled_and_is_then_saved_alone(tmp_path):
    ratings = planted()
    model = run_ranks(2, lambda comm: small(epochs=2, comm=comm).fit(ratings))[1]
    model.comm = "auto"  # as under a launcher
    pickle.loads(pickle.dumps(model)).save(tmp_path / "model.npz")
    assert_same_model(gpucf.load(tmp_path / "model.npz"), model)


def test_a_model_of_parts_can_be_copied_but_no_pickle_loses_its_seen_lists(tmp_path):
    ratings = planted()

    def work(comm):
        model = small(epochs=2, comm=comm).fit(ratings if comm.rank else None)
        model.comm = "auto"
        with pytest.raises(GpucfError, match="Call save on every rank"):
            pickle.dumps(model)
        copy.deepcopy(model).save(tmp_path / "model.npz")

    run_ranks(2, work)
    seen = gpucf.load(tmp_path / "model.npz").trained.seen
    assert np.array_equal(seen.items, ratings.matrix.columns)


def errors_of(size, work):
    return [future.exception() for future in rank_futures(size, work)]


def test_folds_are_not_trained_on_together():
    folds = [train for train, _ in planted().folds(3)]
    for error in errors_of(3, lambda comm: small(comm=comm).fit(folds[comm.rank])):
        assert isinstance(error, DataError) and "on more than one rank" in str(error)


def test_ranks_with_different_options_are_refused():
    ratings = planted()
    for error in errors_of(2, lambda comm: small(comm=comm, seed=comm.rank).fit(ratings)):
        assert isinstance(error, OptionError) and "seed (--seed) is 0 on rank 0" in str(error)


def test_swapped_held_out_columns_are_refused():
    users, items, values = planted_triples()
    train, test = (
        Ratings.from_arrays(users, items, values),
        Ratings.from_arrays(items, users, values),
    )
    for error in errors_of(2, lambda comm: small(comm=comm).fit(train, test=test)):
        assert isinstance(error, DataError) and "swapped" in str(error)


def test_a_failed_save_reaches_every_rank_and_a_lone_one_does_not_hang(tmp_path):
    ratings = planted()

    def work(comm):
        model = small(comm=comm, epochs=1).fit(ratings if comm.rank else None)
        with pytest.raises(OutputError):
            model.save(tmp_path / "missing" / "model.npz")
        if comm.rank == 0:
            with pytest.raises(SetupError, match="Every rank must call fit and save"):
                model.save(tmp_path / "model.npz")

    assert errors_of(2, work) == [None, None]
    assert not list(tmp_path.iterdir())
