"""Which files are read, and what happens if they change or something else fails meanwhile."""

import gzip
import os
import threading

import pytest

from gpucf import convert, read_ratings
from gpucf.data import ids
from gpucf.errors import DataError
from gpucf.io.formats import files
from gpucf.io.shares import read_own_share
from gpucf.io.table_writer import write_table
from gpucf.options.reading import ReadOptions
from tests.data.helpers import ROWS, triples
from tests.io.test_formats import CLEAN, FORMS, zipped
from tests.ranks.threads import run_ranks


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


def rewrite_keeping_size_and_time(path):
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:  # the clock ticks coarsely
        path.write_bytes(path.read_bytes())
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def replace(path):
    path.with_name(".new").write_bytes(path.read_bytes())
    path.with_name(".new").replace(path)


@pytest.fixture
def while_reading(monkeypatch):
    """Runs a change once, after the files were listed and just before one is opened."""

    def arrange(change):
        opened, waiting, lock = files.opened, [change], threading.Lock()

        def open_after_change(source):
            with lock:
                if waiting:
                    waiting.pop()()
            return opened(source)

        monkeypatch.setattr(files, "opened", open_after_change)

    return arrange


@pytest.mark.parametrize("change", [truncate, rewrite_keeping_size_and_time, replace, os.remove])
@pytest.mark.parametrize("form", ["text", "gzip", "zip", "Parquet", "Feather", "npz"])
def test_a_file_that_changes_is_refused(write, while_reading, form, change):
    path = write(FORMS.get(form, CLEAN))
    while_reading(lambda: change(path))
    with pytest.raises(DataError, match="changed while it was read"):
        read_ratings(path)


def test_an_open_file_that_changes_is_refused(write, while_reading):
    path = write(CLEAN)
    while_reading(lambda: truncate(path))
    with path.open("rb") as file, pytest.raises(DataError, match="changed while it was read"):
        read_ratings(file)


@pytest.mark.parametrize("name", ["part-2", "part-3"])
@pytest.mark.parametrize("ranks", [1, 3])
def test_a_shard_that_changes_or_arrives_is_refused(write, while_reading, tmp_path, name, ranks):
    for part in ("part-1", "part-2"):
        write(CLEAN, part)
    while_reading(lambda: write(CLEAN + b"9,9,1\n", name))
    with pytest.raises(DataError, match=f"{name} changed while it was read"):
        run_ranks(ranks, lambda comm: read_own_share(tmp_path, ReadOptions(), comm, 1))


@pytest.mark.parametrize("error", [EOFError, OSError])
@pytest.mark.parametrize(("form", "module"), [("text", ids), ("gzip", ids), ("Parquet", ids)])
def test_a_failing_kernel_is_not_blamed_on_the_file(read, monkeypatch, form, module, error):
    def fail(_):
        raise error("the compile cache")

    monkeypatch.setattr(module, "integers_if_plain", fail)
    with pytest.raises(error, match=r"^the compile cache$"):
        read(FORMS.get(form, CLEAN))


def test_no_file_of_ratings_is_left_out(write, tmp_path):
    files = {
        "movies.csv": b"movieId,title\n1,Up\n",
        "tags.csv": b"userId,movieId,tag\n1,1,fun\n",
        "ratings.csv": CLEAN,
        "ratings_2025.csv": b"user,item,rating\n8,1,1\n",
        "new/today.csv.gz": gzip.compress(b"user,item,rating\n9,1,1\n"),
    }
    for name, content in files.items():
        write(content, f"films/{name}")
    for source in (tmp_path / "films", write(zipped(files), "films.zip")):
        assert triples(read_ratings(source)) == [*ROWS, (8, 1, 1), (9, 1, 1)]


@pytest.mark.parametrize("name", ["users.csv", "movies.csv"])
@pytest.mark.parametrize("header", ["user,item,rating\n", ""])
def test_ratings_under_a_side_file_s_name_are_read(write, tmp_path, name, header):
    write(header + "1,1,5\n", "ratings.csv")
    write(header + "2,1,4\n", name)
    assert triples(read_ratings(tmp_path)) == [(1, 1, 5), (2, 1, 4)]


def test_side_files_and_own_output_are_left_out_and_named(write, tmp_path, caplog):
    write(CLEAN, "ratings.csv")
    write("movieId,imdbId,tmdbId\n1,2,3\n", "links_small.csv")
    write("1::F::1::10::48067\n", "users.dat")
    write("abc  x\n", "films.zip.md5")
    write("user,item,prediction\n9,9,3.5\n", "guesses.csv")
    for name in ("top.csv", "top.parquet"):
        write_table([{"user": [9], "item": [9], "score": [3.5], "rank": [1]}], tmp_path / name)
    with caplog.at_level("INFO", "gpucf"):
        assert triples(read_ratings(tmp_path)) == ROWS
    assert '"links_small.csv", "top.csv", "top.parquet"' in caplog.text
    assert triples(read_ratings(tmp_path / "top.csv")) == [(9, 9, 3.5)]


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("copy", ["gzip", "plain", "converted", "all converted"])
def test_a_copy_of_counts_is_refused(write, tmp_path, copy, ranks):
    content = b"user,item,plays\nann,7,30\nbob,7,2\nann,7,1\n"
    plays = write(content, "plays.csv")
    write("user,item,plays\nann,7,31\ncy,7,2\n", "today.csv")
    assert triples(read_ratings(tmp_path))[0] == ("ann", 7, 62)
    if "converted" in copy:
        convert(plays if copy == "converted" else tmp_path, tmp_path / "quick.parquet")
    else:
        write(gzip.compress(content) if copy == "gzip" else content, "copy")
    with pytest.raises(DataError, match="added twice"):
        run_ranks(ranks, lambda comm: read_own_share(tmp_path, ReadOptions(), comm, 1))


def test_a_shard_of_no_bytes_is_a_failed_export(write, tmp_path):
    write(CLEAN, "part-1.csv")
    write("user,item,rating\n", "part-2.csv")
    assert triples(read_ratings(tmp_path)) == ROWS
    write("", "part-3.csv")
    with pytest.raises(DataError, match=r"part-3\.csv has 0 bytes"):
        read_ratings(tmp_path)
    assert triples(read_ratings(tmp_path, skip_bad_lines=True)) == ROWS
    write("", "_SUCCESS")
    assert triples(read_ratings(tmp_path)) == ROWS
