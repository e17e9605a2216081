"""Input that could be read wrongly with no error, through every way in."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from gpucf import Ratings, read_ratings
from gpucf.data.columns import as_times
from gpucf.errors import DataError
from gpucf.io.id_files import read_ids
from tests.data.helpers import lines, triples

MANY = [(n // 7, n, n % 5 + 1) for n in range(1500)]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("user_id,hostel_id,title,rating", (1, 2, "Lovely", 5)),
        ("user_id,hostel,content,rating", (1, 2, "Lovely", 5)),
        ("email,isbn,author,rating", ("ann@example.org", 2, "Woolf", 5)),
        ("sku,headline,rating", (2, "Lovely", 5)),
        ("handle,isbn,author,rating", ("ann", 2, "Woolf", 5)),
        ("shopper,session_id,sku,rating", ("ann", 7, 2, 5)),
        ("id,title,user,rating", (2, "Lovely", 1, 5)),
        ("sku,rating,remarks", (2, 5, "fine")),
        ("sku,rating,helpful", (2, 5, 3)),
        ("review_body,sku,rating", ("fine", 2, 5)),
        ("sku,opinion,rating", (2, "It fell apart at once", 5)),
        ("sku,bought,rating", (2, "2024-01-31", 5)),
    ],
)
def test_a_doubtful_id_is_asked_for(load, header, row):
    with pytest.raises(DataError, match="--columns"):
        load(header, [row] * 6)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("critic,title,rating", ("ann", "Up", 5)),
        ("user,title,rating,genre,review_text,seen", ("ann", "Up", 5, "drama", "fine", True)),
        ("username,movie_title,rating,helpful", ("ann", "Up", 5, 3)),
        ("movie,rating,guest_id", ("Up", 5, "ann")),
        ("InvoiceNo,StockCode,Description,Quantity,CustomerID,Shop", (1, "Up", "x", 5, "ann", "y")),
    ],
)
def test_an_id_with_no_rival_needs_no_option(load, header, row):
    assert load(header, [row])[0] == [("ann", "Up", 5)]


def table(template):
    """20 users rate 12 of 30 items each, and no pair occurs twice."""
    pairs = [(user, (user + 7 * n) % 30) for user in range(20) for n in range(12)]
    rows = (
        template.format(u=u, i=i, kind=i % 3, home=u % 3, r=(u + i) % 5 + 1, t=10**9 + u * i)
        for u, i in pairs
    )
    return [[int(cell) if cell.isdecimal() else cell for cell in row.split(",")] for row in rows]


@pytest.mark.parametrize(
    ("header", "template"),
    [
        ("user_id,offerId,product_name,rating", "{u},{i},lamp {kind},{r}"),
        ("user_id,artist,recording_mbid,rating", "{u},band {kind},x{i},{r}"),
        ("user_id,artist,title,plays", "{u},band {kind},song {i},{r}"),
        ("user_id,title,review_text,rating", "{u},Great {kind},fine,{r}"),
        ("user_id,title,rating,timestamp,hostel", "{u},Great {kind},{r},{t},{i}"),
        ("book_id,author,rating,timestamp", "{i},writer {kind},{r},{t}"),
        ("book_id,author,rating,email", "{i},writer {kind},{r},{u}@example.org"),
        ("sku,verdict,rating", "{i},Great {home},{r}"),
    ],
)
def test_an_id_that_makes_rows_vanish_is_asked_for(load, header, template):
    with pytest.raises(DataError, match=r"would vanish.*--columns"):
        load(header, table(template))


def test_the_whole_of_the_data_judges_an_id(load):
    rows = [(n % 500, "Great", n % 7 % 5 + 1, n // 500) for n in range(1000)]
    with pytest.raises(DataError, match="500 of 1,000 rows would vanish"):
        load("user_id,title,rating,hostel", rows)
    rows = [(n % 50, f"Great {n}", n % 5 + 1, n % 33) for n in range(1000)]
    with pytest.raises(DataError, match="only once"):
        load("user_id,title,rating,hostel", rows)


@pytest.mark.parametrize(
    ("header", "template"),
    [
        ("user_id,movie_title,rating,paid", "{u},film {i},{r},y{home}"),
        ("user_id,movie_title,rating,genre_id", "{u},film {i},{r},{kind}"),
        ("customer_name,product_id,rating,store_id", "n{u},{i},{r},{home}"),
        ("userId,title,rating,helpful", "{u},film {i},{r},{r}"),
        ("user_id,title,rating,timestamp,director", "{u},film {i},{r},{t},d{kind}"),
        ("user_id,title,director,rating", "{u},film {i},d{kind},{r}"),
    ],
)
def test_an_id_that_does_no_harm_needs_no_option(load, header, template):
    rows = table(template)
    assert len(load(header, rows)[0]) == len(load(header, sorted(rows * 2))[0]) == 240


def test_repeats_with_a_reason_need_no_option(load):
    rows = sorted(table("{u},film {i},{r},{t},d{kind}") + table("{u},film {i},1,5,d{kind}"))
    assert len(load("user,title,rating,timestamp,director", rows)[0]) == 240
    rows = sorted(table("{u},band {i},{r},0") + table("{u},band {i},{r},1"))
    assert len(load("user,artist,plays,store_id", rows)[0]) == 240


@pytest.mark.parametrize(
    ("late", "early"),
    [("2024-06-01", "2023-01-01"), (20240601, 20230101), (1717200000, 1672531200)],
)
@pytest.mark.parametrize("empty", [0, 900])
def test_dates_are_found_late_or_as_numbers(load, late, early, empty):
    blank = "" if isinstance(late, str) else np.nan
    rows = [(n + 2, 1, 3, blank) for n in range(empty)] + [(1, 2, 5, late), (1, 2, 1, early)]
    assert load("user,item,rating,added", rows)[0][0] == (1, 2, 5)


@pytest.mark.parametrize(("blank", "late"), [("", ""), ("", "fine"), (np.nan, 3)])
def test_a_late_column_of_no_dates_is_no_time(load, blank, late):
    rows = [(n + 2, 1, 3, blank) for n in range(900)] + [(1, 2, 5, late), (1, 2, 1, late)]
    found, times = load("user,item,rating,extra", rows)
    assert (found[0], times) == ((1, 2, 1), None)


def test_columns_of_lists_or_nulls_are_no_time(tmp_path):
    for extra in ([[1], [2]], [None, None]):
        frame = pl.DataFrame({"user": 1, "item": 2, "rating": [5, 1], "extra": extra})
        frame.write_parquet(tmp_path / "r")
        for ratings in (read_ratings(tmp_path / "r"), Ratings.from_frame(frame)):
            assert triples(ratings) == [(1, 2, 1)]


@pytest.mark.parametrize("name", ["order_date", "InvoiceDate", "last_updated", "wann"])
@pytest.mark.parametrize("columns", [None, "user,item,rating"])
def test_a_lone_column_of_dates_is_the_time(load, name, columns):
    rows = [(1, 2, 5, "1970-01-03", "1950-01-01"), (1, 2, 1, "1970-01-02", "1950-01-01")]
    found = load(f"user,item,rating,{name},release_date", rows, columns=columns)
    assert found == ([(1, 2, 5)], [2 * 86400])


@pytest.mark.parametrize(
    "content",
    [
        "1,2,5,good,2024-06-01\n1,2,1,poor,2023-06-01\n",
        "user,item,rating,sale_date\n1,2,5,45400\n1,2,1,45300\n",
        "1,2,5,1 Jun 2024\n1,2,1,2 Jun 2023\n",
        "user,item,rating,modified_at\n1,2,5,1700000009\n1,2,1,1700000000\n",
        "user,item,rating,day,paid\n1,2,5,Monday,2024-06-03\n1,2,1,Friday,2024-05-31\n",
        "user,item,rating,sale_date,time\n1,2,5,2024-06-03,9:30\n1,2,1,2024-06-03,8:30\n",
    ],
)
def test_other_columns_of_times(read, content):
    assert triples(read(content)) == [(1, 2, 5)]


def test_typed_dates_and_a_dated_index_are_the_time():
    days = pd.to_datetime(["2024-02-01", "2024-01-01"])
    frame = pd.DataFrame({"user": 1, "item": 2, "rating": [5, 1]}, days.rename("paid"))
    for table in (frame, frame.reset_index()):
        assert triples(Ratings.from_frame(table)) == [(1, 2, 5)]


@pytest.mark.parametrize("owner", [0, 1])
def test_the_dates_of_an_item_or_a_user_are_no_times(load, owner):
    rows = [(*pair, 3, f"2020-01-0{pair[owner] + 1}") for pair in np.ndindex(4, 3)]
    assert load("user,item,rating,stamped", rows)[1] is None
    rows[-1] = (*rows[-1][:3], "2021-01-01")
    assert len(load("user,item,rating,stamped", rows)[1]) == 12


def test_two_columns_of_dates_are_asked_about_where_they_matter(load):
    header = "user,item,rating,ordered,shipped"
    rows = [(1, 2, 5, "2024-06-01", "2024-06-02"), (1, 2, 1, "2023-06-01", "2023-06-02")]
    assert load(header, rows[:1] * 2)[0] == [(1, 2, 5)]
    with pytest.raises(DataError, match=r'"ordered", "shipped".*--columns'):
        load(header, rows)


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        *(
            (text, "2024-03-14")
            for text in (
                "14 Mar 2024",
                "14th March, 2024",
                "14-MAR-24",
                "14MAR2024",
                "Mar. 14, 2024",
                "Thursday, March 14th, 2024",
                "2024-Mar-14",
                "03 14, 2024",
                "3/14/24",
            )
        ),
        ("5 Sept 99", "1999-09-05"),
        ("May 2024", "2024-05-01"),
        ("2024-05", "2024-05-01"),
        ("March 4, 2024 at 1:05 PM", "2024-03-04T13:05"),
        ("Thu, 14 Mar 2024 10:00:00 GMT", "2024-03-14T10:00"),
        ("Thu Mar 14 10:00:00 -0700 2024", "2024-03-14T17:00"),
        ("14/Mar/2024:10:00:00 +0100", "2024-03-14T09:00"),
        ("2024-03-14 10:00:00 EST", "2024-03-14T15:00"),
        ("Thu Mar 14 2024 10:00:00 GMT+0100 (CET)", "2024-03-14T09:00"),
        ("2024年3月14日", "2024-03-14"),
        ("1,710,374,400", "2024-03-14"),
        ("1\xa0710\xa0374\xa0400", "2024-03-14"),
    ],
)
def test_spellings_of_a_date(read, text, meant):
    ratings = read(f'user,item,rating,date\n1,2,3,"{text}"\n')
    assert ratings.timestamps.tolist() == as_times([meant]).tolist()


def test_dates_in_no_known_form_are_refused(load):
    rows = [(1, 2, 3, "14 März 2024")]
    with pytest.raises(DataError, match="no known form"):
        load("user,item,rating,date", rows)
    assert load("user,item,rating,date", rows, columns="1,2,3,") == ([(1, 2, 3)], None)


@pytest.mark.parametrize(
    ("header", "template", "line"),
    [
        ("user,item,rating", "{u},{i},{r}", "1,2,3,7"),
        ("user,item,rating,helpful", "{u},{i},{r},0", "1,2,3,7,0"),
        ("user,item,rating,comment", "{u},{i},{r},fine", "1,2,3,7,"),
        ("user,item,rating,helpful", "{u},{i},{r},0", "1,5,0"),
        ("user,item,rating,helpful,comment", "{u},{i},{r},0,fine", "1,5,0,fine"),
        ("user,item,rating,time,comment", "{u},{i},{r},964982703,fine", "1,5,964982703,fine"),
        ("user,item,rating,date", "{u},{i},{r},2024-01-31", "1,2,3,Mar 14, 2024"),
        ("rating,user,title", "{r},{u},film {i}", "3,1,Paris, Texas"),
    ],
)
@pytest.mark.parametrize("before", [3, 1500])
def test_a_value_that_could_have_moved(read, small_blocks, header, template, line, before):
    content = f"{header}\n{lines(template, MANY[:before])}{line}\n"
    with pytest.raises(DataError, match=f"line {before + 2}: .*columns"):
        read(content)
    assert len(read(content, skip_bad_lines=True)) == before


@pytest.mark.parametrize(
    ("template", "line"),
    [
        ("{u},{i},{r},fine", "900,2,3"),
        ("{u},{i},{r},fine", "900,2,3,fine, really"),
        ("{u},{i},{r},7,", "900,2,3,7,"),
        ("{u},{i},{r}", "900,2,3"),
    ],
)
def test_an_uneven_line_in_which_nothing_moved_is_kept(read, template, line):
    content = f"user,item,rating,extra\n{lines(template, MANY)}{line}\n"
    assert triples(read(content)) == [*MANY, (900, 2, 3)]


def test_a_number_written_two_ways_is_one_id(load):
    rows = [("1", "x", 1), ("2.0", "7", 2), ("1.0", "7.0", 3)]
    assert load("user,item,rating", rows)[0] == [(1, "7", 3), (1, "x", 1), (2, "7", 2)]


@pytest.mark.parametrize("blank", ["", "NaN"])
def test_float_ids_after_many_empty_ones(read, blank):
    content = "user,item,rating\n" + f"{blank},5,1\n" * 500 + "12359.0,5,4\n"
    assert triples(read(content, skip_bad_lines=True)) == [(12359, 5, 4)]


def test_a_late_float_id_is_a_number_but_a_title_is_not(read, small_blocks):
    content = "user,item,rating\n" + lines("{u},film {i},{r}", MANY) + "900.0,2.0,1\n"
    assert triples(read(content))[-1] == (900, "2.0", 1)


@pytest.mark.parametrize("content", ["", " \n", "# factors = 8\n"])
def test_an_empty_config_is_refused(write, command, content):
    status, _, errors = command("train", write("1,2,3\n"), "--config", write(content, "a.toml"))
    assert status == 2 and "sets no option" in errors


def test_a_title_is_not_taken_for_the_id_in_a_list_of_ids(write):
    items = Ratings.from_arrays([1, 1], [20, 21]).items
    with pytest.raises(DataError, match="could be any of"):
        read_ids(str(write("hostel_id,title\n20,Lovely\n")), items, "item", "utf-8")


@pytest.mark.parametrize("start", ["", "user,item,rating\n"])
def test_a_shard_with_a_long_blank_start_is_not_taken_for_empty(tmp_path, start):
    (tmp_path / "part-1.csv").write_text("user,item,rating\n1,2,3\n")
    (tmp_path / "part-2.csv").write_text(start + "\n" * 3_000_000)
    assert len(read_ratings(tmp_path)) == 1
    (tmp_path / "part-2.csv").write_text(start + "\n" * 3_000_000 + "4,5,1\n")
    with pytest.raises(DataError, match=r"part-2\.csv has no row of data in its first"):
        read_ratings(tmp_path)
