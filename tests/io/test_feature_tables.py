import gzip
import json
import logging
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpucf.data.features import Coding
from gpucf.data.ids import IdMap
from gpucf.errors import DataError
from gpucf.io.feature_tables import read_features

KNOWN = IdMap.encode(np.arange(1, 51))[0]
GENRES = ["Comedy", "Drama", "Children's", "Ciné noir"]
HALF = pytest.approx(0.5**0.5)
quick = settings(max_examples=40, deadline=None, derandomize=True, database=None)


def films():
    ids = range(1, 61)
    return pd.DataFrame(
        {
            "movieId": ids,
            "title": [f"Film {i}" + ["", ", The", " | Part 2"][i % 3] for i in ids],
            "imdbId": [7000 + 13 * i for i in ids],
            "genres": [[g for bit, g in enumerate(GENRES) if i >> bit & 1] for i in ids],
            "studio": [["North", "South", None][i % 3] for i in ids],
            "year": [None if i == 7 else 1950 + i for i in ids],
            "price": [i * 1.25 for i in ids],
            "released": pd.to_datetime([f"{1950 + i}-03-14" for i in ids]),
            "colour": [i % 2 == 0 for i in ids],
        }
    )


def written(frame, spell="|".join):
    return frame.assign(genres=frame.genres.map(spell))


def rows_of(features):
    """{id: {(column, level): value}}"""
    names = [(c.name, level) for c in features.coding.columns for level in c.levels]
    matrix, found = features.matrix, {raw: {} for raw in features.ids.raw.tolist()}
    assert (matrix.user_count, matrix.item_count) == (len(found), len(names))
    assert (matrix.columns.dtype, matrix.values.dtype) == (np.uint32, np.float32)
    pairs = matrix.user_rows().astype(int) * len(names) + matrix.columns
    assert (np.diff(pairs) > 0).all()
    for row, column, value in zip(matrix.user_rows(), matrix.columns, matrix.values, strict=True):
        found[features.ids.raw[row]][names[column]] = float(value)
    return found


def kinds(features):
    return {column.name: column.kind for column in features.coding.columns}


def read_columns(coding=None, **columns):
    count = len(next(iter(columns.values())))
    frame = pa.table({"item": range(1, count + 1), **columns})
    return read_features(frame, "item", KNOWN, coding=coding)


@pytest.fixture
def read(tmp_path):
    def read(text, known=KNOWN, side="item", **options):
        (tmp_path / "table").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_features(tmp_path / "table", side, known, **options)

    return read


def test_each_column_is_used_as_what_it_is(caplog):
    with caplog.at_level(logging.INFO, "gpucf"):
        features = read_features(films(), "item", KNOWN)
    assert kinds(features) == {
        "genres": "list",
        "studio": "category",
        "year": "number",
        "price": "number",
        "released": "date",
        "colour": "number",
    }
    rows = rows_of(features)
    assert list(rows) == list(range(1, 61))
    assert rows[3]["genres", "comedy"] == rows[3]["genres", "drama"] == HALF
    assert rows[3]["studio", "north"] == rows[3]["colour", 0] == 1
    assert "year" not in {name for name, _ in rows[7]}
    (message,) = caplog.messages
    assert "60 items, 50 of them with ratings" in message
    assert '"genres" (a list of 4 tags), "studio" (2 categories)' in message
    assert 'nearly unique to each id: "title", "imdbId"' in message


FORMS = {
    "csv": lambda f: written(f).to_csv(index=False),
    "row numbers": lambda f: written(f).to_csv(),
    "tabs": lambda f: written(f, "; ".join).to_csv(index=False, sep="\t"),
    "commas": lambda f: written(f, ", ".join).to_csv(index=False),
    "python": lambda f: f.to_csv(index=False),
    "json": lambda f: written(f, json.dumps).to_csv(index=False),
    "numpy": lambda f: written(f, lambda tags: str(np.array(tags))).to_csv(index=False),
    "excel": lambda f: (
        "\ufeffFilms, 2024\r\n\r\n"
        + written(f).to_csv(
            index=False, sep=";", decimal=",", date_format="%d.%m.%Y", na_rep="#N/A"
        )
    ),
    "dollars": lambda f: written(f).assign(price=f.price.map("${:.2f}".format)).to_csv(),
    "headings": lambda f: "Film,,,Kind\n" + written(f).to_csv(index=False),
    "float ids": lambda f: written(f).astype({"movieId": float}).to_csv(index=False),
    "twice": lambda f: written(f).to_csv(index=False) * 2,
    "twice, numbered": lambda f: written(pd.concat([f, f], ignore_index=True)).to_csv(),
    "gzip": lambda f: gzip.compress(written(f).to_csv(index=False).encode()),
    "parquet": lambda f: f.to_parquet(),
    "parquet range": lambda f: (
        f.sort_values("movieId")
        .drop(columns="movieId")
        .set_index(pd.RangeIndex(1, 61, name="movieId"))
        .to_parquet()
    ),
}
FRAMES = {
    "index": lambda f: f.set_index("movieId"),
    "id last": lambda f: f[f.columns[::-1]],
    "categorical": lambda f: f.astype({"studio": "category", "year": "Int64", "price": "float32"}),
    "mixed": lambda f: f.assign(year=[str(y) if y > 1980 else y for y in f.year]),
    "sparse": lambda f: f.astype({"colour": "Sparse[bool]"}),
    "zone": lambda f: f.assign(released=f.released.dt.tz_localize("UTC")),
    "arrow": pa.Table.from_pandas,
    "polars": lambda f: pl.from_pandas(f).with_columns(pl.col("studio").cast(pl.Categorical)),
    "lazy": lambda f: pl.from_pandas(f).lazy(),
}


@pytest.mark.parametrize("form", [*FORMS, *FRAMES])
def test_the_form_and_the_order_of_rows_have_no_effect(form, read):
    shuffled = films().sample(frac=1, random_state=0)

    def load(**options):
        if form in FORMS:
            return read(FORMS[form](shuffled), **options)
        return read_features(FRAMES[form](shuffled), "item", KNOWN, **options)

    clean = read_features(films(), "item", KNOWN)
    assert rows_of(load()) == rows_of(load(coding=clean.coding)) == rows_of(clean)


def test_a_folder_is_one_table(tmp_path):
    films()[:20].to_parquet(tmp_path / "part-0.parquet")
    films()[20:].to_parquet(tmp_path / "part-1.parquet")
    whole = read_features(films(), "item", KNOWN)
    assert rows_of(read_features(tmp_path, "item", KNOWN)) == rows_of(whole)


def test_movielens_without_headers(read):
    lines = [f"{i}::Film {i}, The (1995)::Animation|{GENRES[i % 2]}\n" for i in range(1, 21)]
    movies = read("".join(lines))
    assert kinds(movies) == {"column 3": "list"}
    assert len(movies.ids) == 20
    new = read("99::Item::Drama\n", coding=movies.coding)
    assert rows_of(new) == {99: {("column 3", "drama"): 1}}

    lines = [
        f"{i}::{'FM'[i % 2]}::{i % 3 * 17 + 1}::{i % 21}::{48000 + i % 70}\n" for i in range(1, 90)
    ]
    users = read("".join(lines), side="user")
    assert [len(column.levels) for column in users.coding.columns] == [2, 3, 21, 8]


@pytest.mark.parametrize("header", ["", "code,kind\n", "sku,kind\n"])
def test_text_ids_with_or_without_a_header(header, read):
    features = read(header + "new,Book\nb,Book\n007,Toy\n7,Toy\n", IdMap.encode(["b", "007"])[0])
    assert list(rows_of(features)) == ["007", "7", "b", "new"]
    assert list(rows_of(read(header + "z,Toy\n", features.ids, coding=features.coding))) == ["z"]


def test_the_ratings_choose_among_columns_named_like_ids(read):
    lines = [f"{i % 3 + 1},Band {i % 2},{i},{i + 900}\n" for i in range(1, 13)]
    features = read("album_id,artist,id,isbn\n" + "".join(lines))
    assert features.coding.id_column == "id"
    assert kinds(features)["album_id"] == kinds(features)["artist"] == "category"


def test_many_flags_are_one_list():
    rows = rows_of(
        read_columns(a=[1, 1, 0, 0], b=["yes", "no", "Yes", ""], c=[False, True, True, None])
    )
    assert rows[1] == {("a", 1): HALF, ("b", 1): HALF}
    assert rows[4] == {}


def test_a_word_among_numbers_is_no_zero(caplog):
    rows = rows_of(read_columns(size=["0", "0", "unknown", "5", "5", "unknown", "NA"]))
    assert rows[1] == {("size", 0): 1}
    assert rows[3] == rows[7] == {}
    assert '2 cells such as "unknown"' in caplog.text


def test_case_and_the_encoding_of_accents_do_not_split_a_category():
    (column,) = read_columns(kind=["Café", "CAFE\u0301", "bar", " Bar"]).coding.columns
    assert column.levels == ("bar", "café")


def test_a_doubtful_mark_is_reported(caplog):
    read_columns(settled=["1,234", "7,5", "12"], votes=["1,234", "75", "12"])
    (message,) = (record.message for record in caplog.records if record.levelname == "WARNING")
    assert 'in "votes", "1,234" is read as 1234.' in message


def test_zeros_and_outliers_leave_the_knots_spread():
    (column,) = read_columns(sales=[0] * 5000 + list(range(1, 100)) + [1e12]).coding.columns
    assert len(column.levels) == 8
    assert max(column.levels) < 100


def test_a_coding_is_kept_for_new_ids(read, caplog):
    coding = read(FORMS["csv"](films())).coding
    assert Coding.from_file(json.loads(json.dumps(coding.to_file()))) == coding
    header = "Colour,released,price,year,studio,genres,extra,item\n"
    rows = rows_of(read(header + "true,2090,,3000,West,Drama|Opera,x,1e+05\n", coding=coding))
    last = {column.name: (column.name, column.levels[-1]) for column in coding.columns}
    expected = [("genres", "drama"), last["year"], last["released"], last["colour"]]
    assert rows == {100000: dict.fromkeys(expected, 1)}
    assert 'none of the values in "studio"' in caplog.text
    assert rows_of(read(header + ",,,,,,,99\n", coding=coding)) == {99: {}}
    with pytest.raises(DataError, match='trained with the column "studio"'):
        read("item,genres\n99,Drama\n", coding=coding)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("item,year\n91,1\n92,2\n", "names none of the items"),
        ("item,kind\n1,a\n2,a\n1,b\n", 'the id "1" twice in "item", with "a" and with "b"'),
        ("item,title,kind\n1,A,x\n2,B,x\n", 'no column describes.*"title".*same for every id'),
        ("item\n1\n2\n", "no column describes"),
        ("item,kind\n", "has no rows"),
        ("", "is empty|has no rows"),
        ("item,kind\n1,a\n,b\n", "row 2 has no id"),
        ("item,kind\n1,a,b\n2,a\n", "Quote any cell"),
        ("item,kind,kind\n1,a,b\n", "two columns of one name"),
        ("item,kind\n01,a\n2,a\n", '"01" where the ratings have "1"'),
        ("item,kind\n1,a\n1.23E+15,a\n", "has lost digits"),
        ("item,day\n1,01/02/2024\n2,03/04/2024\n", "day or its month first"),
        ("track_id,album_id,kind\n1,2,a\n2,1,a\n", "could be any of"),
    ],
)
def test_refusals_name_the_cause(text, message, read):
    with pytest.raises(DataError, match=message):
        read(text)


def test_memory_follows_the_filled_cells():
    tags = [[f"t{i}", f"t{i + 1}"] for i in range(20_000)]
    tracemalloc.start()
    matrix = read_columns(tags=tags).matrix
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert matrix.item_count == 19_999
    assert peak < 20_000 * 19_999 / 8


@quick
@given(
    st.lists(st.lists(st.text("ab'\"\\,|é😀[", min_size=1, max_size=3), max_size=4), max_size=8),
    st.sampled_from([list, repr, json.dumps]),
)
def test_a_list_is_its_distinct_tags_at_unit_length(lists, spell):
    lists = [*lists, ["x"], ["y"]] * 2
    rows = rows_of(read_columns(tags=[spell(tags) for tags in lists]))
    for row, tags in zip(rows.values(), lists, strict=True):
        assert row == {("tags", tag): pytest.approx(len(set(tags)) ** -0.5) for tag in tags}


@quick
@given(st.lists(st.none() | st.floats(-1e9, 1e9, allow_subnormal=False), max_size=60))
def test_a_number_is_the_weighted_mean_of_its_knots(numbers):
    numbers = [*numbers, 2.5, 3.5]
    features = read_columns(size=numbers)
    knots = features.coding.columns[0].levels
    for row, number in zip(rows_of(features).values(), numbers, strict=True):
        assert sum(row.values()) == pytest.approx(0 if number is None else 1)
        if number is not None:
            mean = sum(knot * value for (_, knot), value in row.items())
            error = 1e-6 * max(map(abs, knots))
            assert mean == pytest.approx(np.clip(number, knots[0], knots[-1]), abs=error)
