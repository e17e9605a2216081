"""Allow and deny lists for each user, empty ones, and the best users for an item."""

import gzip
import io
from importlib import import_module

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import gpucf
from gpucf.errors import DataError
from tests.trained_models import table, trained, triples

USERS = [3, "new", 250, 3, 7, *range(100, 180)]


def random_rules(seed, most):
    """User 7 has none. The text id puts the items in another order than the model's."""
    random = np.random.default_rng(seed)
    sizes = {user: random.integers(most) for user in USERS if user != 7}
    return {user: [*random.choice(120, size).tolist(), "gone"] for user, size in sizes.items()}


def frame_of(rules):
    pairs = [(str(item), str(user)) for user, items in rules.items() for item in items]
    return pd.DataFrame(pairs, columns=["movieId", "userId"]).assign(why="asked")


def lists_in(out):
    lists = {}
    for row in table(out):
        lists.setdefault(row["user"], []).append(row["item"])
    return lists


@pytest.mark.parametrize("most", [8, 300])
@pytest.mark.parametrize("names", [["allow"], ["deny"], ["allow", "deny"]])
def test_each_user_gets_the_list_of_their_own_rules(device, names, most, monkeypatch):
    monkeypatch.setattr("gpucf.trained.seen.BATCH_ENTRIES", 9000)
    model, plain = trained(), trained()
    model.device = device
    rules = {name: random_rules(seed, most) for seed, name in enumerate(names)}
    for user, items, scores in zip(USERS, *model.recommend(USERS, **rules), strict=True):
        own = {name: rules[name].get(user, [])[:-1] for name in names}
        filled = ~np.isnan(scores)
        np.testing.assert_equal((items[filled], scores[filled]), plain.recommend(user, **own))


@pytest.mark.parametrize(
    "form",
    [
        lambda frame: frame,
        pa.Table.from_pandas,
        lambda frame: import_module("polars").from_pandas(frame).lazy(),
        lambda frame: gpucf.Ratings.from_arrays(frame.userId, frame.movieId),
    ],
)
def test_rules_come_in_any_form(form):
    model, rules = trained(), random_rules(0, 30)
    for name in "allow", "deny":
        for users in USERS, 3, "new":
            found = model.recommend(users, **{name: form(frame_of(rules))})
            np.testing.assert_equal(found, model.recommend(users, **{name: rules}))


def test_rules_hold_beside_plain_lists_and_for_visitors(caplog):
    model = trained()
    items = model.recommend([3, 4], allow={3: range(120)}, deny=range(60))[0]
    assert items[0].tolist() == model.recommend(3, deny=range(60))[0].tolist()
    assert set(items[1]) == {None}
    assert "1 of the 2 users have no item on the allow list" in caplog.text
    visit = gpucf.Ratings.from_arrays(["ann", "ann"], [1, 2], [5, 4])
    (batch,) = model.stream_recommendations(ratings=visit, allow={"ann": [2, 9]}, explain=True)
    assert batch["item"].to_pylist() == [9]


def test_what_cannot_be_applied_is_refused():
    model, rules = trained(), {0: [1]}
    for call, message in (
        (lambda: model.similar_items(1, deny=rules), "only recommend"),
        (lambda: model.audience(1, allow=rules), "only recommend"),
        (lambda: model.recommend_from([1, 1], [5, 4], deny=rules), "only recommend"),
        (lambda: model.recommend(3, allow={5: 12}), r"list\(allow\)"),
        (lambda: model.recommend(3, deny=pd.DataFrame([[3, 5]])), "Name two"),
        (lambda: model.recommend(3, deny={"003": [5]}), "leading zeros"),
    ):
        with pytest.raises(DataError, match=message):
            call()


@pytest.mark.parametrize("rules", [{"allow": []}, {"allow": [1], "deny": [1]}, {"allow": {}}])
def test_nothing_allowed_gives_empty_lists(rules, device):
    model = trained()
    model.device = device
    assert len(model.recommend(3, **rules)[0]) == len(model.recommend("new", **rules)[0]) == 0
    assert gpucf.to_frame(model.stream_recommendations(explain=True, **rules)).empty
    if rules["allow"] != {}:
        for call in (
            model.similar_items,
            model.audience,
            lambda *a, **k: model.recommend_from([3], [5], **k),
        ):
            assert len(call(3, **rules)[0]) == 0


@pytest.mark.parametrize("content", ["", "\n", "item\n", "user,item\n"])
def test_an_empty_file_allows_nothing_and_denies_nothing(command, saved, write, content):
    words = "recommend", saved, "--user", 3
    assert command(*words, "--allow", write(content))[:2] == (
        0,
        "user,item,score,rank,prediction\n",
    )
    assert command(*words, "--deny", write(content)) == command(*words)


@pytest.mark.parametrize(
    "content",
    [
        "user,item\n200,5\n201,6\nann,7\n",
        "why;movieId;customer\nold;5;200\nold;6;201\nrude;7;ann\n",
        "user item\n200 5\n201 6\nann 7\n",
        "ann,7\n200,5\n201,6\n",
        "ann 7\n200 5\n201 6\n",
    ],
)
@pytest.mark.parametrize("form", ["plain", "gzip", "pipe", "parquet"])
def test_a_file_of_pairs_holds_for_each_user_alone(
    command, saved, write, monkeypatch, content, form
):
    path = write(gzip.compress(content.encode()) if form == "gzip" else content)
    if form == "pipe":
        path = "-"
        monkeypatch.setattr("sys.stdin", io.StringIO(content))
    elif form == "parquet":
        pd.DataFrame({"item": [5, 6, 7], "user": ["200", "201", "ann"]}).to_parquet(path)
    users = write("200\n201\n202\nann\n", "users")
    words = "recommend", saved, "--users", users, "--include-seen", "--allow", path
    assert lists_in(command(*words)[1]) == {"200": ["5"], "201": ["6"], "ann": ["7"]}


@pytest.mark.parametrize(
    "content",
    [
        "3,5\n",
        "3,5\n4,5\n6,5\n7,5\n",
        "3 5\n4 5\n",
        "5,200\n6,201\n",
        "shopper,item\n3,5\n4,6\n",
        "item,session_id\n5,x\n",
        "user,thing\n3,5\n",
    ],
)
def test_what_may_be_pairs_never_holds_for_everyone(command, saved, write, content):
    status, out, err = command("recommend", saved, "--deny", write(content))
    assert (status, out) == (1, "")
    assert '"user,item"' in err


@pytest.mark.parametrize("content", ["item,stock\n5,3\n6,4\n", "book_id,author\n5,Ann\n6,Bo\n"])
def test_other_columns_do_not_make_pairs(write, content):
    assert trained().read_rules(write(content)) == ["5", "6"]


def test_yesterday_s_lists_can_be_denied(command, saved, tmp_path):
    (tmp_path / "shown").mkdir()
    for user in 3, 4:
        command("recommend", saved, "--user", user, "--output", tmp_path / f"shown/{user}.csv")
    lists = lists_in(command("recommend", saved, "--deny", tmp_path / "shown")[1])
    for user, ranks in (3, slice(10, 20)), (4, slice(10, 20)), (5, slice(10)):
        assert lists[str(user)] == trained().recommend(user, n=20)[0][ranks].astype(str).tolist()
    assert "only recommend" in command("similar", saved, "--deny", tmp_path / "shown")[2]
    (tmp_path / "shown/5.csv").write_text("1\n2\n")
    assert "different columns" in command("recommend", saved, "--deny", tmp_path / "shown")[2]


@pytest.mark.parametrize("by", ["auto", "prediction"])
def test_an_audience_is_the_best_users_who_have_not_seen_the_item(kind, by, monkeypatch):
    monkeypatch.setattr("gpucf.trained.seen.BATCH_ENTRIES", 2000)
    model = trained(kind)
    known = model.user_ids[model.trained.user_counts > 0]
    pairs = gpucf.to_frame(model.stream_recommendations(known, n=120, by=by, deny=[]))
    pairs = pairs[pairs.user != 17].set_index(["item", "user"]).score
    asked = pairs.index.levels[0][::-7]
    for item, users, scores in zip(asked, *model.audience(asked, 5, deny=17, by=by), strict=True):
        np.testing.assert_allclose(scores, pairs[item].nlargest(5), atol=2e-5)
        np.testing.assert_allclose(scores, pairs[item][users], atol=2e-5)


def test_the_audience_command(command, saved, write):
    users, items, _ = triples()
    out = command("audience", saved, "--item", 5, "--item", "new", "-n", 999)[1]
    assert {int(row["user"]) for row in table(out)} == set(users) - set(users[items == 5])
    words = "--include-seen", "--allow", write("user\n1\n2\n")
    assert len(table(command("audience", saved, *words)[1])) == 240
    assert command("audience", saved, "--item", "new")[0] == 1
