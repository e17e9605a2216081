"""`--max-regression` with no test ratings."""

import json
import pickle
import shutil

import numpy as np
import pytest

import gpucf
from gpucf.errors import OptionError, RegressionError
from tests.formats import samples
from tests.planted import FACTORS, planted_triples, write_csv
from tests.ranks.models import assert_same_model, small
from tests.ranks.threads import run_ranks

ORDER = np.random.default_rng(0).permutation(len(planted_triples()[0]))
USERS, ITEMS, VALUES = (column[ORDER] for column in planted_triples())
ALL, OLD = len(USERS), len(USERS) - 600
ALGORITHMS = ["fpsgd", "coclustering", "als"]


def export(rows=slice(None), users=USERS, items=ITEMS, values=VALUES):
    return gpucf.Ratings.from_arrays(users[rows], items[rows], values[rows])


def make(algorithm="fpsgd", **options):
    if algorithm == "als":
        return gpucf.ALS(factors=FACTORS, threads=1, device="cpu", **options)
    return small(algorithm, **options)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.npz"


@pytest.fixture
def old(path):
    make().fit(export(slice(OLD))).save(path)
    return path


def night(model, ratings, path, **options):
    model.fit(ratings, replaces=path, **options)
    return gpucf.publish(model, path, max_regression=0.02)


def never(epoch):
    raise AssertionError("It should have been refused before training.")


def assert_has_learnt(path, ratings):
    model = gpucf.load(path).trained
    assert model.summary["ratings"] == len(ratings)
    assert model.trained_on(ratings).all()
    assert model.split is model.update_log is None
    np.testing.assert_array_equal(model.seen.items, ratings.matrix.columns)
    np.testing.assert_array_equal(model.user_counts, np.diff(ratings.matrix.offsets))
    np.testing.assert_array_equal(model.item_counts, np.bincount(ratings.matrix.columns))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_the_command_judges_on_new_ratings_and_then_learns_them(algorithm, command, path):
    def train(rows, *flags):
        file = write_csv(path.with_name("ratings.csv"), USERS[:rows], ITEMS[:rows], VALUES[:rows])
        flags += () if algorithm == "coclustering" else ("--factors", FACTORS)
        gate = "--max-regression", 0.02, "--output", path, "--json"
        return command("train", file, "--algorithm", algorithm, "--device", "cpu", *gate, *flags)

    assert "comparison" not in json.loads(train(OLD)[1])
    assert_has_learnt(path, export(slice(OLD)))
    summary = json.loads(train(ALL, "--warm-start", path)[1])
    assert 100 < summary["comparison"]["pairs"] < 300
    assert not [name for name in summary if name.startswith("test_")]
    assert_has_learnt(path, export())

    before = path.read_bytes()
    status, _, errors = train(ALL, "--warm-start", path)
    assert status == 1 and "Too few" in errors and "Training on" not in errors
    assert path.read_bytes() == before


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_the_judged_model_has_not_learnt_the_sample_and_the_saved_one_has(algorithm, path):
    make(algorithm).fit(export(slice(OLD))).save(path)
    model = make(algorithm).fit(export(), replaces=path)
    sample, _, judged = model._origin.sample
    assert not judged.trained_on(sample).any()
    assert not gpucf.load(path).trained.trained_on(sample).any()
    users, items, values = sample.to_arrays()
    pairs = judged.align(sample)
    assert pairs.known.all()
    before = judged.parameters.predict(*(rows.astype(np.uint32) for rows in pairs[:2]), 1)
    after = model.predict(users, items)
    if algorithm == "als":
        assert (after > before)[values > 3].mean() > 0.9
    else:
        assert np.square(after - values).mean() < 0.98 * np.square(before - values).mean()
    assert pickle.loads(pickle.dumps(model))._origin.sample is None


@pytest.mark.parametrize("are_users_new", [False, True])
def test_a_worse_model_is_refused_even_if_it_alone_knows_the_users(path, are_users_new):
    make().fit(export(USERS < 280 if are_users_new else slice(OLD))).save(path)
    before = path.read_bytes()
    with pytest.raises(RegressionError, match=r"rmse.*worse"):
        night(make(epochs=1, learning_rate=1e-6), export(), path)
    assert path.read_bytes() == before
    assert night(make(), export(), path)["comparison"]["pairs"] > 100


def test_new_items_are_judged_on_only_if_there_is_nothing_else(path):
    make().fit(export((ITEMS < 115) & (np.arange(ALL) < OLD))).save(path)
    assert make().fit(export(), replaces=path)._origin.sample.ratings.to_arrays()[1].max() < 115
    make().fit(export(ITEMS < 115)).save(path)
    assert night(make(), export(), path)["comparison"]["pairs"] > 100
    assert_has_learnt(path, export())


def test_an_only_rating_is_never_held_out(old):
    users = np.where(np.arange(ALL) < ALL - 300, USERS, 1000 + np.arange(ALL))
    night(make(), export(users=users), old)
    assert_has_learnt(old, export(users=users))


@pytest.mark.parametrize("updated", ["model.npz", "live.npz"])
def test_what_updates_have_taught_is_undone_for_judging_and_for_the_warm_start(old, updated):
    plain = shutil.copy(old, old.with_name("plain.npz"))
    gpucf.update_file(old, export(slice(OLD - 100, None)), old.with_name(updated))
    ours, theirs = make(), make()
    result = night(ours, export(), old, warm_start=old.with_name(updated))
    assert result == night(theirs, export(), plain, warm_start=plain)
    assert_same_model(ours, theirs)


def test_a_model_that_is_replaced_during_training_is_not_judged_on_its_own_ratings(old):
    model = make().fit(export(), replaces=old)
    make().fit(export()).save(old)
    with pytest.raises(RegressionError, match=r"Only 0 of.*replaced during"):
        gpucf.publish(model, old, max_regression=1)


@pytest.mark.parametrize("seen", [True, False])
def test_the_pairs_that_the_old_model_held_out_are_new_to_it(path, seen):
    make().fit(export(), test_size=0.1).save(path, seen=seen)
    assert night(make(), export(), path, warm_start=path)["comparison"]["pairs"] > 100
    assert_has_learnt(path, export())


@pytest.mark.parametrize("name", ["fpsgd", "fpsgd-updated", "coclustering", "fpsgd-clicks"])
def test_a_model_of_format_1_can_be_replaced(name, path):
    shutil.copy(samples.HERE / "1" / f"{name}.npz", path)
    kind = samples.MODELS[name]
    users, items, values = samples.ratings(clicks=kind.clicks).to_arrays()
    users = [*users, *(f"{user} again" for user in users), *(f"{user} too" for user in users)]
    values = None if kind.clicks else np.tile(values, 3)
    ratings = gpucf.Ratings.from_arrays(users, np.tile(items, 3), values)
    model = kind.make().fit(ratings, replaces=path)
    assert gpucf.publish(model, path, max_regression=1)["comparison"]["pairs"] >= 20
    assert_has_learnt(path, ratings)


@pytest.mark.parametrize(
    ("ratings", "cause"),
    [
        (export(values=VALUES[::-1]), "other values"),
        (export(values=VALUES * 2), "other values"),
        (export(values=VALUES / 5), "other values"),
        (export(users=ITEMS, items=USERS), "swapped"),
        (export(slice(ALL // 2)), "fewer.*cut short"),
        (export(slice(OLD + 10)), "Too few"),
    ],
)
def test_a_faulty_export_is_refused_before_training(old, ratings, cause):
    with pytest.raises(RegressionError, match=f"{cause}.*old model is kept"):
        night(make(), ratings, old, on_epoch=never)


def test_a_few_changed_and_deleted_ratings_are_no_fault(old):
    values = np.where(np.arange(ALL) % 100 == 0, VALUES + 0.5, VALUES)
    assert night(make(), export(slice(100, None), values=values), old)["comparison"]


def test_chance_does_not_refuse_a_good_model_on_few_new_ratings(old):
    regressions = []
    for seed in range(1, 7):
        model = make(seed=seed).fit(export(slice(OLD + 80)), replaces=old)
        copy = shutil.copy(old, old.with_name("copy.npz"))
        regressions.append(gpucf.publish(model, copy, max_regression=0)["comparison"]["regression"])
    assert max(regressions) > 0


def test_errors_name_the_cure(old, command):
    with pytest.raises(OptionError, match="fit with replaces="):
        gpucf.publish(make(epochs=1).fit(export()), old, max_regression=0.02)
    with pytest.raises(OptionError, match="Leave one of them out"):
        make().fit(export(), replaces=old, test_size=0.1)
    errors = command("train", "ratings.csv", "--max-regression", 0, "--output", old, "--no-seen")[2]
    assert "Leave out --no-seen, or give --test-size" in errors
    gpucf.load(old).save(old, seen=False)
    with pytest.raises(RegressionError, match="--no-seen"):
        make().fit(export(), replaces=old, on_epoch=never)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("from_file", [False, True])
def test_several_ranks_hold_out_the_same_sample(algorithm, from_file, path):
    users = np.array([f"u{user}" for user in USERS])
    ratings = export(users=users)
    file = write_csv(path.with_name("ratings.csv"), users, ITEMS, VALUES)
    # All new ratings are the last rank's.
    make(algorithm).fit(export((users < "u7") | (np.arange(ALL) < OLD), users=users)).save(path)
    copy = shutil.copy(path, path.with_name("copy.npz"))
    alone = night(make(algorithm), ratings, copy)["comparison"]

    def work(comm):
        return night(make(algorithm, comm=comm), file if from_file else ratings, path)

    first, *others = run_ranks(3, work)
    assert others == [first, first]
    assert first["comparison"]["pairs"] == alone["pairs"]
    assert first["comparison"]["old"] == pytest.approx(alone["old"], rel=0.05)
    assert_has_learnt(path, ratings)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_checkpoint_is_continued_with_the_same_sample(algorithm, path, caplog):
    def fit(**options):
        model = make(algorithm, epochs=4, checkpoint=path.with_name("job"), checkpoint_interval=0)
        return model.fit(export(), replaces=path, **options)

    def stop(epoch):
        if epoch.number == 2:
            raise InterruptedError

    make(algorithm).fit(export(slice(OLD))).save(path)
    unbroken = make(algorithm, epochs=4).fit(export(), replaces=path)
    with pytest.raises(InterruptedError):
        fit(on_epoch=stop)
    kept = path.rename(path.with_name("kept.npz"))
    fit()
    assert "sample of new ratings has changed" in caplog.text
    kept.rename(path)
    path.with_name("job.stale").replace(path.with_name("job"))
    assert_same_model(fit(), unbroken)
    assert_same_model(fit(on_epoch=never), unbroken)  # from the finished checkpoint
