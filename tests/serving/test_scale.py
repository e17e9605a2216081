"""What serving may allocate and rebuild, where the model or its text is large."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpucf
from gpucf import Ratings
from gpucf.data.ids import IdMap
from gpucf.io import table_writer
from gpucf.serving.growing import grown
from gpucf.trained import seen
from gpucf.trained.seen import ItemLists
from tests.trained_models import KINDS, new_ratings, trained, triples

USERS, ITEMS = 24_000, 100
ENTRIES = USERS * ITEMS


def peak_of(call):
    call()  # which may compile
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture
def large():
    """Its seen lists outweigh all the rest."""
    model, rows = trained("als"), np.arange(USERS) % 200
    lists = ItemLists(
        np.arange(USERS + 1) * ITEMS, np.tile(np.arange(ITEMS, dtype=np.uint32), USERS)
    )
    model._trained = replace(
        model.trained.with_rows("user", lambda array: array[rows]),
        users=IdMap(np.arange(USERS)),
        seen=lists,
        seen_codes=np.full(ENTRIES, 64, np.uint8),
    )
    return model


def test_the_seen_items_are_never_held_twice(large, tmp_path, monkeypatch):
    monkeypatch.setattr("gpucf.comm.streams.CHUNK_BYTES", 1 << 16)
    path = tmp_path / "model.npz"
    assert peak_of(lambda: large.save(path)) < 1.5 * ENTRIES  # NumPy copies the codes in one piece
    assert peak_of(lambda: gpucf.load(path)) < path.stat().st_size + ENTRIES
    model, pair = gpucf.load(path, device="cpu"), Ratings.from_arrays([1], [1])
    calls = [
        lambda: model.recommend(7),
        lambda: model.recommend([7, 9]),
        lambda: model.audience(7),
        lambda: model.trained.trained_on(pair),
    ]
    assert max(map(peak_of, calls)) < ENTRIES / 2
    assert peak_of(lambda: model.update(pair)) < path.stat().st_size + ENTRIES / 2


def test_an_update_keeps_what_it_does_not_change(kind):
    model = trained(kind)
    old, search = model.trained, model._snapshot().recommender().search
    new = model.update(new_ratings(kind, [3], [5], [4])).trained
    assert (new.users is old.users, new.items is old.items) == (True, True)
    assert new.parameters.items is old.parameters.items
    assert model._snapshot().recommender().search is search
    model.update(new_ratings(kind, [3], [900], [4]))
    assert 900 in model.recommend(4, 500)[0]


def test_an_item_that_is_learnt_again_leaves_the_old_model_alone(kind):
    model = trained(kind).update(new_ratings(kind, [3], [900], [5]))
    old = model.trained
    arrays = [*(array for one in old.learners for array in one.arrays()), old.baseline.items]
    before = [array.copy() for array in arrays]
    model.update(new_ratings(kind, [4, 5], [900, 900], [1, 2]))
    np.testing.assert_equal(arrays, before)
    np.testing.assert_equal(
        model.trained.trained_counts("item"), [*trained(kind).trained.item_counts, 0]
    )


IDS = st.lists(st.integers(-9, 30) | st.text("a1é\U0001f600", min_size=1, max_size=3), min_size=1)


@given(
    IDS | st.lists(st.integers(0, 30), min_size=1), IDS | st.lists(st.integers(0, 30), min_size=1)
)
def test_grown_ids_are_the_union(old, more):
    old, more = (IdMap.encode(list(map(str, ids)))[0] for ids in (old, more))
    union, rows = grown(old, more, "user")
    assert union == old.union(more)
    np.testing.assert_equal(rows, old.lookup(union.column))


PAIRS = st.dictionaries(st.tuples(st.integers(0, 5), st.integers(0, 7)), st.integers(0, 127))


@given(PAIRS, PAIRS, st.data(), st.booleans())
def test_merged_lists_and_their_holders_agree_with_a_dictionary(old, added, data, greater_wins):
    def arrays(pairs):
        keys = np.array([user << 32 | item for user, item in sorted(pairs)], np.int64)
        return keys, np.array([pairs[pair] for pair in sorted(pairs)], np.uint8)

    users = data.draw(st.just([*range(6)]) | st.permutations([*range(6), -1, -1]))[:6]
    moves = data.draw(st.none() | st.permutations([*range(7), 70_000]))
    expected = {
        (users.index(user), moves[item] if moves else item): code
        for (user, item), code in old.items()
        if user in users
    }
    for pair, code in added.items():
        expected[pair] = max(code, expected.get(pair, 0)) if greater_wins else code
    (old_keys, old_codes), (keys, codes) = arrays(old), arrays(added)
    lists = ItemLists.of_keys(old_keys, 6)
    lists = lists._replace(items=lists.items.astype(np.uint16))
    new_items = moves and np.array(moves, np.uint32)
    lists, codes = seen.merged(
        lists, np.array(users), new_items, keys, (old_codes, codes), greater_wins
    )
    np.testing.assert_equal((lists.keys(), codes), arrays(expected))

    items = data.draw(st.lists(st.integers(-1, 7)))
    holders = {(at, u): 0 for at, item in enumerate(items) for u, i in expected if i == item}
    found = seen.holders(lists, np.array(items, np.int64), 70_001)
    np.testing.assert_equal(found.keys(), arrays(holders)[0])


def test_streams_are_bounded_in_bytes(monkeypatch):
    users, items = ([f"{one:x<500}" for one in ids] for ids in triples("als"))
    model = KINDS["als"]().fit(Ratings.from_arrays(users, items))
    titles = dict.fromkeys(model.item_ids[::2], "t" * 3000)
    streams = [
        lambda: model.stream_recommendations(titles=titles, explain=True),
        lambda: model.stream_similar("item", titles=titles),
        lambda: model.stream_audience(n=300),
    ]
    whole = [pa.Table.from_batches(stream()) for stream in streams]
    monkeypatch.setattr(table_writer, "BATCH_TEXT", 100_000)
    for stream, table in zip(streams, whole, strict=True):
        batches = list(stream())
        assert max(batch.nbytes for batch in batches) < 125_000
        assert pa.Table.from_batches(batches).equals(table)


def test_csv_is_written_in_bounded_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(table_writer, "BATCH_TEXT", 100_000)
    ids, path = ["a"] * 3000 + ["b" * 4000] * 1000, tmp_path / "out.csv"
    piece = {"user": pa.array(ids), "n": np.arange(len(ids))}
    assert peak_of(lambda: gpucf.write_table(piece, path)) < 1_000_000
    assert path.read_text().split()[1:] == [f"{one},{at}" for at, one in enumerate(ids)]
