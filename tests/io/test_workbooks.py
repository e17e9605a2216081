import datetime
import io
import sys

import openpyxl
import pandas as pd
import pytest

import gpucf
from gpucf.errors import DataError, SetupError, TooLargeError
from tests.data.helpers import triples
from tests.io.conftest import on_ranks

HEADER, ROWS = ["User", "Item", "Rating"], [(1, "Up, up", 4.5), (2, "007", 3)]
FILMS = [["item", "title"], ["007", "Goldfinger"], ["Up, up", "Away"]]


def workbook(**sheets):
    book, content = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(content)
    return content.getvalue()


@pytest.mark.parametrize(
    "sheets",
    [
        {"A": [HEADER, *ROWS]},
        {"A": ROWS},
        {"A": [["Ratings of 2024"], [], HEADER, ROWS[0], [], ROWS[1]]},
        {"A": [[], [], *([None, None, *row] for row in [HEADER, *ROWS])]},
        {"A": [HEADER, ("1", "Up, up", "4,5"), (2, " 007 ", "3")]},
        {"Empty": [], "Films": FILMS, "A": [HEADER, *ROWS], "Notes": [["From the shop"]]},
        {"A": [["user", "Up, up", "007", "Heat"], [1, 4.5], [2, None, 3]]},
    ],
)
def test_a_sheet_reads_as_its_csv_would(read, sheets):
    assert triples(read(workbook(**sheets))) == ROWS


def test_a_workbook_from_a_stream_and_on_ranks(write):
    content = workbook(A=[HEADER, *ROWS])
    assert triples(gpucf.read_ratings(io.BytesIO(content))) == ROWS
    assert [row for part in on_ranks(write(content)) for row in triples(part)] == ROWS


def test_dates_are_times(read):
    days = datetime.datetime(1970, 1, 2, 1), datetime.date(1970, 1, 2)
    rows = [[*HEADER, "Date"], (1, 2, 5, days[0]), (1, 2, 1, days[1])]
    ratings = read(workbook(A=rows))
    assert triples(ratings) == [(1, 2, 5)] and ratings.timestamps.tolist() == [90000]


@pytest.mark.parametrize(
    "second",
    [
        [HEADER, (3, 4, 5)],
        [(3, 4, 5)],
        [[*HEADER[:2], "?"], (3, 4, 5)],
        [["Kunde", "Film", "Note"], ("a", "b", 5)],
        [["Name", "Up", "Heat"], ("a", None, 5)],
    ],
)
def test_no_sheet_of_ratings_is_left_out(write, second):
    path = write(workbook(Train=[HEADER, *ROWS], Test=second), "book.xlsx")
    with pytest.raises(DataError, match=r'sheets "Train", "Test". Name each'):
        gpucf.read_ratings(path)
    assert triples(gpucf.read_ratings(path / "train")) == ROWS
    with pytest.raises(DataError, match="no such sheet"):
        gpucf.read_ratings(path / "Other")


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ((3, 4), "rating is empty"),
        ((3, 4, "#N/A"), "rating"),
        ((1234567890123456789, 4, 5), "lost"),
    ],
)
def test_a_bad_row_has_its_sheet_and_number(read, row, problem):
    with pytest.raises(DataError, match=f"ratings.csv/May, line 6: .*{problem}"):
        read(workbook(May=[[], HEADER, ROWS[0], [], ROWS[1], row]))


def test_a_damaged_workbook(read):
    with pytest.raises(DataError, match="damaged"):
        read(workbook(A=ROWS)[:-100])
    with pytest.raises(DataError, match="password"):
        read(b"\xd0\xcf\x11\xe0" + bytes(600))


def test_a_stray_far_cell_is_refused_before_the_grid_is_made(write):
    book, path = openpyxl.Workbook(), write("")
    book.active["A1"], book.active["XFD1048576"] = "user", "oops"
    book.save(path)
    with pytest.raises(TooLargeError, match="stray cell"):
        gpucf.read_ratings(path)


def test_the_extra_is_named(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(SetupError, match=r"pip install python-calamine"):
        read(workbook(A=ROWS))


def test_titles_come_from_a_sheet(write, command, tmp_path):
    path, model = write(workbook(A=[HEADER, *ROWS], Films=FILMS)), tmp_path / "model.npz"
    assert command("train", path, "--output", model, "--epochs", 1)[0] == 0
    assert "Goldfinger" in command("recommend", model, "--user", 1, "--titles", path / "Films")[1]


def test_a_merged_cell_counts_for_each_of_its_rows(read):
    rows, content = [(1, "a", 5), (1, "b", 4), (2, "a", 3)], io.BytesIO()
    pd.DataFrame(rows, columns=HEADER).set_index(HEADER[:2]).to_excel(content)
    assert triples(read(content.getvalue())) == rows


def test_a_broken_formula_in_a_matrix_is_no_gap(read):
    with pytest.raises(DataError, match="#REF!"):
        read(workbook(A=[["user", "a", "b", "c"], [1, 5, None, "#REF!"]]), layout="wide")
