import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpucf import Ratings, read_ratings
from gpucf.data.fingerprint import fingerprint
from gpucf.data.shards.ratings import gather_ratings, shard_ratings
from gpucf.errors import DataError
from gpucf.io.shares import read_own_share, settle
from gpucf.options.reading import ReadOptions
from tests.planted import planted, write_csv
from tests.ranks.threads import run_ranks


def read_shards(size, source, held_out=None, duplicates="latest"):
    def work(comm):
        options = ReadOptions(duplicates=duplicates)
        train = settle(read_own_share(source, options, comm, 1), duplicates, comm, 1)
        if held_out is None:
            return train.ratings
        share = read_own_share(held_out, options, comm, 1)
        return train.ratings, settle(share, duplicates, comm, 1, train.ownership).ratings

    return run_ranks(size, work)


def rows_of(*parts):
    columns = (zip(*part.to_arrays(), strict=True) for part in parts)
    return [(str(user), str(item), value) for part in columns for user, item, value in part]


IDS = st.sampled_from(["1", "2", "10", "007", "-3", "x", "é"])


@given(
    rows=st.lists(
        st.tuples(IDS, IDS, st.integers(0, 9), st.integers(1, 3)), min_size=1, max_size=30
    ),
    size=st.integers(2, 5),
    files=st.integers(1, 3),
    duplicates=st.sampled_from(["latest", "mean", "sum"]),
    has_times=st.booleans(),
)
def test_shards_end_to_end_are_what_one_process_reads(
    tmp_path_factory, rows, size, files, duplicates, has_times
):
    folder, width = tmp_path_factory.mktemp("parts"), 3 + has_times
    header = ",".join(["user", "item", "rating", "timestamp"][:width])
    for number, part in enumerate(np.array_split(np.array(rows), min(files, len(rows)))):
        write_csv(folder / f"part-{number}.csv", *part.T[:width], header=header)
    whole, shards = (
        read_ratings(folder, duplicates=duplicates),
        read_shards(size, folder, None, duplicates),
    )
    assert rows_of(*shards) == rows_of(whole)
    assert all(shard.items == whole.items for shard in shards)
    assert sum(fingerprint(shard, 1) for shard in shards) % 2**64 == fingerprint(whole, 1)


def test_users_are_balanced_by_rating_count_and_held_out_ratings_follow_them(tmp_path):
    random = np.random.default_rng(0)
    cells = np.unique(
        random.integers(0, 500, 9000) ** 2 // 1000 * 1000 + random.integers(0, 1000, 9000)
    )
    users, items = np.divmod(random.permutation(cells), 1000)
    train = write_csv(tmp_path / "train.csv", users, items, items % 5)
    test = write_csv(tmp_path / "test.csv", np.r_[0:300, 0:300], [7] * 600, np.r_[0:600])
    shards, heaviest = read_shards(3, train, test), np.bincount(users).max()
    for own, held_out in shards:
        assert abs(len(own) - len(users) / 3) <= heaviest
        assert set(held_out.users.raw) & set(users) == set(own.users.raw)
    assert sorted(rows_of(*(held_out for _, held_out in shards))) == sorted(
        rows_of(read_ratings(test))
    )


def test_a_duplicate_in_another_ranks_share_is_found(tmp_path):
    path = write_csv(tmp_path / "r.csv", [*range(99), 0], [5] * 100, [1, 2] * 50)
    with pytest.raises(DataError, match='User "0" rates item "5" more than once'):
        read_shards(2, path, duplicates="error")


@pytest.mark.parametrize(
    ("head", "line", "words"),
    [
        ("%%MatrixMarket matrix coordinate real general\n9 900 300\n", "1 {} 4\n", "300 entries"),
        ("1|300\n", "{}\t40\n", "1 lines too few"),
    ],
)
def test_a_file_that_is_cut_short_is_noticed_across_ranks(tmp_path, head, line, words):
    path, lines = tmp_path / "ratings.txt", [line.format(item) for item in range(1, 301)]
    path.write_text(head + "".join(lines))
    assert sum(map(len, read_shards(3, path))) == 300
    path.write_text(head + "".join(lines[:-1]))
    with pytest.raises(DataError, match=words):
        read_shards(3, path)


@pytest.mark.parametrize(("name", "ids"), [("part-0.csv", range(9)), ("part-1.csv", range(5, 10))])
def test_ranks_that_see_different_files_are_refused(tmp_path, name, ids):
    (tmp_path / "host").mkdir()
    paths = [
        write_csv(tmp_path / "part-0.csv", range(5), range(5), range(5)),
        write_csv(tmp_path / "host" / name, ids, ids, ids),
    ]
    with pytest.raises(DataError, match="see different input"):
        run_ranks(2, lambda comm: read_own_share(paths[comm.rank], ReadOptions(), comm, 1))


@pytest.mark.parametrize("piped", ["-", "/dev/stdin"])
def test_standard_input_after_a_file_is_refused_rather_than_awaited(tmp_path, monkeypatch, piped):
    monkeypatch.setattr("sys.stdin", io.StringIO())
    path = write_csv(tmp_path / "ratings.csv", range(5), range(5), range(5))
    with pytest.raises(DataError, match="Only rank 0 gets"):
        read_shards(2, [path, piped])


def test_clicks_on_one_rank_and_ratings_on_another_are_refused():
    parts = [Ratings.from_arrays([1], [1]), Ratings.from_arrays([2], [1], [4])]
    with pytest.raises(DataError, match="only clicks"):
        run_ranks(2, lambda comm: shard_ratings("ratings", parts[comm.rank], comm, 1))


def test_shards_gather_to_the_whole_again(monkeypatch):
    monkeypatch.setattr("gpucf.data.shards.ratings.PIECE", 777)
    whole = planted()

    def work(comm):
        return gather_ratings(shard_ratings("ratings", whole, comm, 1).ratings, comm, 1)

    first, *others = run_ranks(3, work)
    assert rows_of(first) == rows_of(whole)
    assert [len(other) for other in others] == [0, 0]


def test_a_fingerprint_notices_any_change():
    variants = [
        ([1, 1, 2], [1, 2, 1], [3, 4, 5]),
        ([1, 1, 2], [1, 2, 1], [4, 3, 5]),
        ([1, 2, 1], [1, 1, 2], [3, 4, 5]),
        ([1, 1, 3], [1, 2, 1], [3, 4, 5]),
        ([1, 1, 2], [1, 2, 2], [3, 4, 5]),
    ]
    assert len({fingerprint(Ratings.from_arrays(*one), 1) for one in variants}) == len(variants)
