import gzip

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from gpucf.errors import DataError
from gpucf.io.scanning import read_share
from gpucf.options.reading import ReadOptions
from tests.data.helpers import lines, random_triples

pytestmark = pytest.mark.usefixtures("small_blocks")
ROWS = list(zip(*(column.tolist() for column in random_triples(1500, 40, 40)), strict=True))
TEXT = "item,user,rating\n" + lines("{i},{u},{r}", ROWS)


def share(source, rank, ranks):
    found, report = read_share(source, ReadOptions(), 2, rank, ranks)
    if not report.rows:
        return []
    columns = found.users.take(found.user_rows()), found.items.take(found.item_rows())
    values = np.concatenate([piece.values for piece in found.pieces])
    return list(zip(*columns, values, strict=True))


@pytest.mark.parametrize("ranks", [2, 3, 17])
@pytest.mark.parametrize("form", ["text", "reviews", "gzip", "UTF-8 Mac", "grouped", "split", "pq"])
def test_the_shares_in_order_are_the_input(write, form, ranks):
    cut = TEXT.index("\n", 3000) + 1
    contents = {
        "text": [TEXT.rstrip()],
        "reviews": ["user,item,rating,review\n" + lines('{u},{i},{r},"a\n1,2,3,b\nc"', ROWS)],
        "gzip": [gzip.compress(TEXT.encode())],
        "UTF-8 Mac": [TEXT.replace("\n", "\r")],
        "grouped": [lines("{i}:\n{u},{r},2005-01-01", ROWS)],
        "split": [TEXT[:cut], TEXT[cut:]],
        "pq": [""],
    }
    paths = [write(content, f"part-{at}") for at, content in enumerate(contents[form])]
    if form == "pq":
        table = pa.table(list(map(list, zip(*ROWS, strict=True))), ["user", "item", "rating"])
        parquet.write_table(table, paths[0], row_group_size=100)
    shares = [share(paths, rank, ranks) for rank in range(ranks)]
    assert [row for rows in shares for row in rows] == ROWS
    if form in ("text", "reviews", "grouped", "split", "pq"):
        assert max(map(len, shares)) < len(ROWS) / ranks + 250


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_an_error_names_the_true_line(write, pack):
    path = write(pack((TEXT + "1,2,x\n").encode()))
    with pytest.raises(DataError, match="line 1502"):
        for rank in range(3):
            share(path, rank, 3)
