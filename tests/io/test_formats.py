import bz2
import csv
import gzip
import io
import lzma
import subprocess
import sys
import zipfile

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import feather, parquet
from scipy import sparse

from gpucf import Ratings, read_ratings, resources
from gpucf.errors import DataError, TooLargeError
from gpucf.io import scanning, writing
from gpucf.io.reading import read_pairs
from tests.data.helpers import ROWS, lines, random_triples, triples

CLEAN = ("user,item,rating\n" + lines("{u},{i},{r}")).encode()


def table_of(rows):
    return pa.table(list(map(list, zip(*rows, strict=True))), ["user", "item", "rating"])


def saved(save):
    save(file := io.BytesIO())
    return file.getvalue()


def zipped(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def sparse_npz(form):
    users, items, values = zip(*ROWS, strict=True)
    matrix = sparse.coo_array((values, (users, items))).asformat(form)
    return saved(lambda file: sparse.save_npz(file, matrix))


MARKET = "%%MatrixMarket matrix coordinate real general\n% a note\n3 1070 6\n"
FORMS = {
    "gzip": gzip.compress(CLEAN),
    "bzip2": bz2.compress(CLEAN),
    "xz": lzma.compress(CLEAN),
    "zstd": pa.compress(CLEAN, "zstd", asbytes=True),
    "zip": zipped({"ml/ratings.csv": CLEAN, "ml/movies.csv": "1,Up", "ml/README.txt": "Hello"}),
    "Parquet": saved(lambda file: parquet.write_table(table_of(ROWS), file, row_group_size=4)),
    "Feather": saved(lambda file: feather.write_feather(table_of(ROWS), file)),
    "npz": saved(lambda file: np.savez(file, **table_of(ROWS).to_pydict())),
    **{form: sparse_npz(form) for form in ("csr", "csc", "coo")},
    "Matrix Market": (MARKET + lines("{u} {i} {r}")).encode(),
    "Netflix Prize": (
        b"10:\n1,4,2005-09-06\n2,5,2005-05-13\n\n30:\r\n1,3.5,2005-10-19\r\n47:\n2,1.5,2004-01-01\n"
        b"48:\n50:\n3,2,2005-01-01\n1070:\n3,0,2005-01-01\n"
    ),
    "Yahoo": b"1|2\n10\t4\n30\t3.5\n2|2\n10\t5\n47\t1.5\n3|2\n50\t2\n1070\t0\n",
}


@pytest.mark.parametrize("name", FORMS)
def test_a_format_is_known_by_its_content(read, name):
    assert triples(read(FORMS[name])) == ROWS


@pytest.mark.parametrize("name", ["gzip", "Parquet", "csr", "Netflix Prize"])
def test_standard_input(monkeypatch, name):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(FORMS[name])))
    assert triples(read_ratings("-")) == ROWS


@pytest.mark.parametrize("name", sorted(FORMS.keys() - {"Netflix Prize"}))
def test_a_file_cut_short_is_refused(read, name):
    with pytest.raises(DataError):
        read(FORMS[name][: -11 if name == "Matrix Market" else -7])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (zipped({"[Content_Types].xml": ""}), "no workbook"),
        (zipped({"train.csv": CLEAN, "test.csv": CLEAN}), "held-out"),
        (saved(lambda file: np.savez(file, np.ones((3, 9)))), "dense"),
        (saved(lambda file: np.savez(file, user=np.array([{}]))), "pickles"),
        ("%%MatrixMarket matrix array real general\n2 2\n1\n2\n3\n4\n", "dense"),
        ("1:\n5,3,2005-01-01\n2:\n6,x,2005-01-01\n", 'line 4: the rating "x"'),
        ("1:\n5,3,2005-01-01\n2x:\n6,3,2005-01-01\n", "heading"),
        ("1:\n5\n6\n", "no ratings"),
        ("1|3\n5\t90\n2|1\n5\t90\n", "2 lines too few"),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_what_cannot_be_read_is_named(read, content, message):
    with pytest.raises(DataError, match=message):
        read(content)


def test_a_symmetric_pattern(read):
    clicks = read("%%MatrixMarket matrix coordinate pattern symmetric\n2 2 2\n1 1\n2 1\n")
    assert triples(clicks) == [(1, 1, 1), (1, 2, 1), (2, 1, 1)] and not clicks.has_values


@pytest.mark.parametrize(
    "content",
    [
        "7:\n2\n1\n3:\n2\n",
        "7:\n2,2005-12-19\n1,2005-11-08\n3:\n2,2005-12-27\n",
        "2|1\n7\t5229\t18:10:00\n1|1\n7\t5802\t11:05:00\n2|1\n3\t5802\t11:27:00\n",
    ],
)
def test_lists_of_pairs(write, content):
    assert [ids.to_pylist() for ids in read_pairs(write(content))] == [[2, 1, 2], [7, 7, 3]]


@pytest.mark.parametrize("bad", [(None, 1, 1.0), (1, 1, None), (1, 1, np.inf)])
def test_a_bad_row_of_a_table(read, caplog, bad):
    content = saved(lambda file: parquet.write_table(table_of([*ROWS, bad]), file, 4))
    with pytest.raises(DataError, match="row 7"):
        read(content)
    assert triples(read(content, skip_bad_lines=True)) == ROWS
    assert "skipped: 1" in caplog.text


def test_shards(write, tmp_path):
    write("rating,item,user\n" + lines("{r},{i},{u}", ROWS[:3]) + "9,50,3\n", "a [1]/part-2.csv")
    write(gzip.compress(lines("{r},{i},{u}", ROWS[3:]).encode()), "a [1]/part-10.csv.gz")
    for name, content in {"_SUCCESS": "", ".x.crc": "x", "README": "x", "part-11.csv": ""}.items():
        write(content, f"a [1]/{name}")
    for source in (tmp_path / "a [1]", f"{tmp_path}/*/part-*", [f"{tmp_path}/a*/*"]):
        assert triples(read_ratings(source)) == ROWS


def test_sources_that_cannot_be_read(write, tmp_path):
    good = write(CLEAN)
    (tmp_path / "bare").mkdir()
    for source, message in [
        (tmp_path / "absent.csv", "does not exist"),
        (f"{tmp_path}/*.tsv", "No file matches"),
        (tmp_path / "bare", "no data files"),
        ("ftp://127.0.0.1/ratings.parquet", "is a URL"),
        ([good, write("", "empty.csv")], "empty.csv is empty"),
        ([good, write("1,2\n", "clicks.csv")], "has none"),
        (np.ones(3), "from_arrays"),
    ]:
        with pytest.raises(DataError, match=message):
            read_ratings(source)


def test_reading_stops_before_memory_runs_out(read, monkeypatch):
    monkeypatch.setattr(scanning, "_CHECK_MEMORY_EVERY", 1)
    monkeypatch.setattr(resources, "free_memory", lambda: 1e6)
    with pytest.raises(TooLargeError, match="Reading"):
        read(CLEAN)


def test_convert(command, write, tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "ROW_GROUP", 100)
    rows = zip(*random_triples(900, 30, 99), strict=True)
    source, output = write(lines("u{u},0{i},{r},96498{n:04}", rows)), tmp_path / "r.parquet"
    assert command("convert", source, output)[0] == 0
    before, after = read_ratings(source), read_ratings(output)
    assert triples(after) == triples(before)
    np.testing.assert_array_equal(after.timestamps, before.timestamps)


def test_convert_never_replaces_an_input(command, write):
    paths = [write(FORMS["Parquet"], f"{name}.parquet") for name in "ab"] + [write(CLEAN)]
    for words in (paths[:2], paths, [paths[0], "--output", paths[0]], [paths[0].parent, paths[0]]):
        assert command("convert", *words)[0] == 2
    assert [path.read_bytes() for path in paths] == [FORMS["Parquet"], FORMS["Parquet"], CLEAN]


def test_reading_never_imports_pandas(write):
    dated = "user,item,rating,date\n" + lines('"a{u}",{i}.0,{r},2024/1/1{n}')
    paths = [write(dated), write(FORMS["Parquet"], "b"), write(FORMS["Netflix Prize"], "c")]
    code = "import sys, gpucf; gpucf.read_ratings(sys.argv[1:]); assert 'pandas' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, *paths], check=True)


NAMES = st.text(st.sampled_from([*"ab01 ,;|'\"=é用"]), min_size=1, max_size=6).map("u{}x".format)
COLUMNS = st.sampled_from([st.integers(0, 50), st.integers(-(2**70), 2**70), NAMES])
VALUES = st.integers(-4, 10).map(lambda n: n / 2) | st.floats(-1e6, 1e6, width=32)
TABLES = st.tuples(COLUMNS, COLUMNS).flatmap(
    lambda ids: st.lists(st.tuples(*ids, VALUES), min_size=1, max_size=12)
)


@settings(max_examples=60)
@given(
    rows=TABLES,
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    order=st.none() | st.permutations(range(3)),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    pack=st.sampled_from([bytes, gzip.compress]),
)
def test_any_table_reads_back(rows, separator, quoting, line_end, order, encoding, pack):
    text = io.StringIO(newline="")
    writer = csv.writer(text, delimiter=separator, quoting=quoting, lineterminator=line_end)
    named = [("user", "item", "rating"), *rows]
    writer.writerows([[row[at] for at in order] for row in named] if order else rows)
    options = {"encoding": encoding} if encoding == "utf-16" else {}
    stream = io.BytesIO(pack(text.getvalue().encode(encoding)))
    expected = triples(Ratings.from_arrays(*zip(*rows, strict=True)))
    assert triples(read_ratings(stream, **options)) == expected
    stored = table_of([(str(user), str(item), value) for user, item, value in rows])
    stream = io.BytesIO(saved(lambda file: parquet.write_table(stored, file)))
    assert triples(read_ratings(stream)) == expected
