import pickle
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from gpucf.data import id_table
from gpucf.data.arrays import Text
from gpucf.data.ids import IdMap
from gpucf.errors import DataError

IDS = st.one_of(
    st.integers(-3, 300),
    st.integers(),
    st.text(st.characters(codec="utf-8"), min_size=1),
    st.text("0123456789-+.:/ ", min_size=1, max_size=21),
)


def is_plain(text):
    try:
        return str(int(text)) == text and -(2**63) <= int(text) < 2**63
    except ValueError:
        return False


@given(st.lists(IDS, min_size=1) | st.lists(st.integers(-(2**63), 2**63 - 1), min_size=1), IDS)
@example([-(2**63), 2**63 - 1], 0)
@example([5, 6], -(2**63))
@example([5, 6], "05")
def test_ids_come_back_exactly_and_are_found(ids, other):
    spelled = [str(raw) for raw in ids]
    id_map, rows = IdMap.encode(ids)
    assert [str(raw) for raw in id_map.take(rows)] == spelled
    assert [str(raw) for raw in id_map.take_arrow(rows).to_pylist()] == spelled
    assert (id_map.raw.dtype == np.int64) == all(map(is_plain, spelled))
    assert id_map.raw.tolist() == sorted(set(id_map.raw.tolist()))
    assert id_map == IdMap.encode(spelled[::-1])[0] == pickle.loads(pickle.dumps(id_map))
    expected = [*rows, rows[spelled.index(str(other))] if str(other) in spelled else -1]
    for asked in ([*ids, other], [*spelled, str(other)]):
        assert id_map.lookup(asked).tolist() == [id_map.row(raw) for raw in asked] == expected


def test_plain_integers_agree_with_python():
    random = np.random.default_rng(0)
    letters = [*"0123456789" * 6, *"-+/:. \0é"]
    texts = ["".join(random.choice(letters, random.integers(0, 21)).tolist()) for _ in range(3000)]
    texts += [str(edge + step) for edge in (2**63, -(2**63), 10**8, 0) for step in (-1, 0, 1)]
    numbers, plain = id_table.plain_integers(Text.of_strings([*texts, "-0"][::-1]))
    assert plain.tolist() == [False, *map(is_plain, texts[::-1])]
    assert numbers[plain].tolist() == [int(text) for text in texts[::-1] if is_plain(text)]


CONTAINERS = [
    list,
    iter,
    np.array,
    pd.Series,
    pd.Index,
    lambda ids: pd.Series(ids, dtype="category"),
    lambda ids: pd.Series(ids).convert_dtypes(),
    lambda ids: np.array(ids, object),
    pl.Series,
    lambda ids: pl.Series(ids).cast(pl.Int64).cast(pl.String).cast(pl.Categorical),
    lambda ids: pa.array([*ids, *ids])[3:],
    lambda ids: pa.chunked_array([ids[:1], ids[1:]]),
]


@pytest.mark.parametrize("known", [[7, 42], [7, 42, 10**15], [42, 7, "x"]])
@pytest.mark.parametrize("kind", [int, float, str])
def test_42_is_one_id_in_every_container(known, kind):
    id_map = IdMap.encode(known)[0]
    for container in CONTAINERS:
        rows = id_map.lookup(container([kind(42), kind(8), kind(7)]))
        assert rows.tolist() == [id_map.row(42), -1, id_map.row("7")]
        assert rows[0] >= 0


def test_unusual_ids():
    key = uuid.UUID(int=5)
    assert IdMap.encode([key, b"ab", 1.5])[0].raw.tolist() == [str(key), "1.5", "ab"]
    assert IdMap.encode(np.array([2**64 - 1], np.uint64))[0].raw.tolist() == [str(2**64 - 1)]
    assert IdMap.encode(np.array([-128, 127], np.int8))[0].raw.tolist() == [-128, 127]
    assert IdMap.encode([])[0].lookup([1, "a"]).tolist() == [-1, -1]


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ([1, None], "position 1, the id is missing"),
        (np.array([1, np.nan]), "missing"),
        (pd.Series([1, None], dtype="Int64"), "missing"),
        (pd.Series(["a", None]), "missing"),
        (["a", ""], "empty"),
        (np.array([2.0**53]), "all its digits"),
        (np.array([2**24], np.float32), "all its digits"),
        (["x" * 5000], "4,096 bytes"),
        (np.zeros((2, 2)), "one dimension"),
        ("abc", "list or an array"),
    ],
)
def test_unusable_ids_are_refused(ids, message):
    with pytest.raises(DataError, match=message):
        IdMap.encode(ids)


def test_hashes_never_change_and_ignore_the_other_ids():
    mixed = IdMap.encode(["0042", "42", "a", "é" * 20])[0].hashes().tolist()
    assert mixed == [
        14445440149262304702,
        13679457532755275413,
        1387786489429541378,
        9599491691977335217,
    ]
    assert IdMap.encode([42])[0].hashes().tolist() == mixed[1:2]


def test_texts_with_one_hash_stay_apart(monkeypatch):
    monkeypatch.setattr(id_table, "hash_ids", lambda ids: np.full(len(ids), 7, np.uint64))
    table, names = id_table.IdTable(), [f"a long name {n}" for n in range(40)]
    assert table.add(Text.of_strings(names[:3])).tolist() == [0, 1, 2]
    assert table.add(Text.of_strings(names * 2)).tolist() == [*range(40)] * 2
    assert table.find(Text.of_strings([names[9], "other"])).tolist() == [9, -1]


def test_union():
    numbers, names = IdMap.encode([10, 9])[0], IdMap.encode(["a", "9"])[0]
    assert numbers.union(IdMap.encode([10**12, 9])[0]).raw.tolist() == [9, 10, 10**12]
    assert numbers.union(names) == names.union(numbers) == IdMap.encode([10, 9, "a"])[0]


def test_one_long_id_costs_only_its_own_length():
    stored = IdMap.encode([*range(1000), "x" * 4000])[0].to_arrays()
    assert sum(array.nbytes for array in stored.values()) < 16_000


@pytest.mark.parametrize(
    "arrays",
    [
        {},
        {"integers": np.array([2, 1])},
        {"offsets": np.array([0, 9]), "text": np.zeros(2, np.uint8)},
        {"offsets": np.array([0, 1]), "text": np.full(1, 255, np.uint8)},
    ],
)
def test_damaged_arrays_are_refused(arrays):
    with pytest.raises(DataError, match="damaged"):
        IdMap.from_arrays(arrays)
