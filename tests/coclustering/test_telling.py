"""Each user cluster's most telling items."""

import numpy as np
import pytest

from gpucf import CoClustering, Ratings
from tests.coclustering.reference import DIVERGENCES
from tests.planted import write_csv
from tests.trained_models import table

USERS, ITEMS = np.indices((200, 40))


def segments(**options):
    """Even users love items 0 to 4 and odd ones 5 to 9; only even ones choose item 10.

    Everyone rates item 39, and rates it highest.
    """
    random = np.random.default_rng(0)
    values = (
        random.normal(3, 0.3, USERS.shape) + 1.5 * (ITEMS // 5 == USERS % 2) + 2 * (ITEMS == 39)
    )
    rated = np.where(ITEMS == 10, USERS % 2 == 0, random.random(USERS.shape) < 0.7) | (ITEMS == 39)
    ratings = Ratings.from_arrays(USERS[rated], ITEMS[rated], values[rated])
    options = {"user_clusters": 2, "item_clusters": 3} | options
    return CoClustering(choices=False, device="cpu", **options).fit(ratings)


@pytest.mark.parametrize("divergence", DIVERGENCES)
def test_they_are_what_a_segment_likes_or_chooses_unusually(divergence):
    model = segments(divergence=divergence)
    rows, (even, odd) = model.telling_items(6).to_pylist(), model.user_labels[:2]
    items = [[row["item"] for row in rows if row["user_cluster"] == one] for one in (even, odd)]
    assert set(items[0]) == {0, 1, 2, 3, 4, 10}
    assert set(items[1][:5]) == {5, 6, 7, 8, 9}
    assert all(row["score"] < 1 for row in rows if row["item"] == 39)


def test_nothing_sets_a_lone_cluster_apart():
    assert segments(user_clusters=1).telling_items().num_rows == 0


def test_the_command_needs_no_seen_lists_and_keeps_titles_as_text(command, tmp_path):
    model, path = segments(), tmp_path / "model.npz"
    model.save(path, seen=False)
    names = [f"=FILM({item})" for item in range(40)]
    titles = write_csv(tmp_path / "titles.csv", range(40), names, header="item,title")
    rows = table(command("clusters", path, "--titles", titles, "-n", 3)[1])
    assert list(rows[0]) == ["user_cluster", "item", "score", "rank", "title"]
    assert [int(row["item"]) for row in rows] == model.telling_items(3)["item"].to_pylist()
    assert all(row["title"] == f"'=FILM({row['item']})" for row in rows)
    assert "title" not in table(command("clusters", path, "telling")[1])[0]
    for words in (["users"], ["--output", titles], ["-n", 0]):
        assert command("clusters", path, *words, "--titles", titles)[0] == 2
