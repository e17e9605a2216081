import json

import numpy as np
import pandas as pd
import pytest

import gpucf
from gpucf.errors import DataError, GpucfError
from gpucf.trained.latest_times import after_removal, staleness
from tests.trained_models import KINDS, new_ratings, trained, triples

GONE = ["3", "erased-visitor"]


def arrays_in(path):
    with np.load(path) as archive:
        return {name: archive[name] for name in archive.files if name != "gpucf"}


def test_the_file_keeps_no_row_of_theirs_and_others_keep_their_lists(kind, tmp_path):
    model, path = trained(kind), tmp_path / "model.npz"
    users = [3] * 40 + ["erased-visitor"] * 3 + [4, 4]
    model.update(new_ratings(kind, users, [*range(40), 1, 2, 900, 1, 2], [5] * 45)).save(path)
    before, kept = arrays_in(path), [user for user in model.user_ids if user not in GONE]
    lists = model.recommend(kept, deny=900)

    gpucf.remove_users(path, GONE)
    after, loaded = arrays_in(path), gpucf.load(path)
    assert loaded.user_ids.tolist() == kept
    assert b"erased-visitor" not in path.read_bytes()
    for name, array in before.items():
        if len(array) == len(model.user_ids):
            np.testing.assert_equal(after[name], array[np.isin(model.user_ids, kept)], name)
    assert len(after["updates.keys"]) == 2
    assert len(after["updates.moved_users"]) == 1
    assert len(after["folded.items"]) <= 2 < len(before["folded.items"])
    assert (
        not loaded.trained.learners[-1]
        .items.map(lambda rows: rows[-1])
        .named("item")
        .popitem()[1]
        .any()
    )
    np.testing.assert_equal(loaded.recommend(kept), lists)
    np.testing.assert_equal(loaded.recommend(3), loaded.recommend("never heard of"))

    later = new_ratings(kind, [4, 4], [7, 900], [5, 4])
    never = trained(kind).update(new_ratings(kind, [4, 4], [1, 2], [5, 5])).update(later)
    np.testing.assert_equal(loaded.update(later).recommend(4), never.recommend(4))
    np.testing.assert_equal(loaded.trained.item_counts, never.trained.item_counts)


def test_a_newcomer_s_features_go_too(tmp_path):
    ids = [*map(str, range(300)), "erased-newcomer", "other"]
    features = pd.DataFrame({"user": ids, "country": ["fr", "de"] * 151})
    model = gpucf.ALS(factors=4, epochs=2, device="cpu")
    model.fit(gpucf.Ratings.from_arrays(*triples("als")), user_features=features)
    expected = model.recommend("other")
    model.remove_users("erased-newcomer").save(tmp_path / "model.npz")
    assert b"erased-newcomer" not in (tmp_path / "model.npz").read_bytes()
    np.testing.assert_equal(gpucf.load(tmp_path / "model.npz").recommend("other"), expected)


@pytest.mark.parametrize("seen", [True, False])
def test_the_gate_takes_an_export_that_lacks_them(seen, tmp_path):
    users, items, values = triples()
    path, is_old = tmp_path / "model.npz", np.arange(len(users)) % 10 > 0
    old = gpucf.Ratings.from_arrays(users[is_old], items[is_old], values[is_old])
    size = None if seen else 0.2
    KINDS["fpsgd"]().fit(old, test_size=size).save(path, seen=seen)
    gpucf.remove_users(path, range(180))
    tonight = gpucf.Ratings.from_arrays(*(column[users >= 180] for column in triples()))
    model = KINDS["fpsgd"]().fit(tonight, test_size=size, replaces=path if seen else None)
    assert gpucf.publish(model, path, max_regression=10)["comparison"]


def test_a_removal_does_not_overwrite_a_newer_file(saved):
    model = gpucf.load(saved).remove_users(3)
    gpucf.remove_users(saved, 4)
    with pytest.raises(GpucfError, match=r"replaced|changed"):
        model.save(saved)
    with pytest.raises(DataError, match="leave none"):
        model.remove_users(model.user_ids)


def test_the_command_can_be_repeated(command, saved, write):
    words = "remove-users", saved, "--output", saved
    out = command(*words, "--users", write("user\n3\n4\n"), "--json")[1]
    assert json.loads(out) == {"users": 2, "ratings": trained().trained.user_counts[3:5].sum()}
    status, out, err = command(*words, "--user", 3, "--user", "5.0")
    assert (status, "1 of the 2 users are not in the model" in err) == (0, True)
    assert gpucf.load(saved).user_ids[:4].tolist() == [0, 1, 2, 6]
    assert command(*words)[0] == 2


def test_an_export_is_not_stale_for_lacking_their_latest_ratings():
    users, items, values = triples()
    times = 1.6e9 + 1000.0 * users  # the last users rated last

    def fitted(kept):
        columns = users[kept], items[kept], values[kept]
        ratings = gpucf.Ratings.from_arrays(*columns, timestamps=times[kept])
        return gpucf.FPSGD(factors=2, epochs=1, choices=False, device="cpu").fit(ratings)

    old, new = fitted(users < 300), fitted(users < 299).trained.latest_times
    assert staleness(new, old.trained.latest_times)
    assert not staleness(new, old.remove_users(299).trained.latest_times)


def test_many_small_removals_leave_the_times_that_one_large_one_does():
    times = stepwise = np.arange(14.0, 0, -1).tolist()
    for gone in range(0, 300, 3):
        stepwise = after_removal(stepwise, gone, gone + 3)
    assert stepwise == after_removal(times, 0, 300)
    assert staleness([time - 20 for time in times], stepwise)


def test_a_stale_export_shows_after_any_number_of_removals():
    times = np.arange(14.0, 0, -1).tolist()
    left = after_removal(after_removal(times, 0, 10**6), 10**6, 10**7)
    assert staleness([time - 14 for time in times], left)
    assert not staleness([time - 10 for time in times], left)
    assert after_removal([], 0, 10) == []
