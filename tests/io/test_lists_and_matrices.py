import re
import shlex

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpucf
from gpucf.errors import DataError
from tests.data.helpers import triples
from tests.io.conftest import on_ranks

LISTS = "7 11 12\n9 13 14 15\n12 11 16 17 18\n"
CLICKS = [(7, 11), (7, 12), (9, 13), (9, 14), (9, 15), (12, 11), (12, 16), (12, 17), (12, 18)]


def pairs(ratings):
    assert not ratings.has_values
    return [row[:2] for row in triples(ratings)]


@pytest.mark.parametrize(
    "content",
    [
        LISTS,
        LISTS.replace("\n", " \r\n\r\n") + "44\n",
        LISTS.replace(" ", "\t"),
        "# a comment\n" + LISTS,
        "Check-ins of May\n" + LISTS.replace(" ", ","),
        "7,11,12,,\n9,13,14,15,\n12,11,16,17,18\n",
        "USER,ITEMS\n7,11 12\n9,13 14 15\n12,11 16 17 18\n",
        'user,items\n7,"[11, 12]"\n9,"[13, 14, 15]"\n12,"[11, 16, 17, 18]"\n',
        "user,items\n" + LISTS.replace(" ", ","),
        "0,1,2,3,4\n7,11,12,,\n9,13,14,15,\n12,11,16,17,18\n",
        ',user,items\n0,7,"{11, 12}"\n1,9,"c(13, 14, 15)"\n2,12,[11 16 17 18]\n',
        "user,items\n7,\"['11', '12']\"\n9,\"[np.int64(13), np.int64(14), np.int64(15)]\"\n"
        '12,"(11, 16, 17, 18)"\n',
        "7: 11 12\n9: 13 14 15\n12: 11 16 17 18\n",
        "7\t11,12\n9\t13,14,15\n12\t11,16,17,18\n",
    ],
)
def test_lists_need_no_option(read, content):
    assert pairs(read(content)) == CLICKS


@pytest.mark.parametrize(
    ("content", "count"),
    [
        ("1 501 502\n2 503 504 505\n3 501 506\n", 7),
        ("ann,lamp,desk\nbob,lamp,rug,sofa\ncy,rug,desk\n", 7),
        ("Ann: Toy Story, Heat\nBob: Up\nCy: Heat, Up, Jaws\n", 6),
        ('user,films\nann,"Toy Story, Heat"\nbob,"Up, Heat, Jaws"\n', 5),
        ("1 1 101\n2 2 102 103\n3 3 104 105 106\n", 6),
        ("user,item1,item2,item3\n1,44,17,\n2,17,,\n3,31,44,12\n", 6),
        ("1 501 502 503 504\n2 503 504 505 506\n", 8),
    ],
)
def test_doubtful_lists_need_the_flag(read, content, count):
    with pytest.raises(DataError, match="--layout lists"):
        read(content)
    assert len(pairs(read(content, layout="lists"))) == count


@pytest.mark.parametrize(
    "content",
    [
        "1 101 5\n2 102 4 103 3\n3 104 2 105 1 106 5\n",
        "1 101:5\n2 102:4 103:3\n3 104:2 105:1 106:5\n",
        "1 1 101\n2 2 102 103\n3 3 104 105 106\n",
        "1,5,,3\n2,4,1\n3,,2,4,1\n",
        "u1 Up\nu2 Toy Story\nu3 The Dark Knight\n",
        "1 5 5 4\n2 3 3 3 3\n3 1 1 2 2 2\n",
    ],
)
def test_what_only_resembles_lists_is_refused(read, content):
    with pytest.raises(DataError):
        read(content)


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("900 1 NULL", "missing"),
        ("900 4.5", "a rating"),
        ("Total 3", "totals"),
        ("900 12:5", "a rating"),
    ],
)
def test_a_bad_list_is_named(read, small_blocks, line, problem):
    content = "".join(f"{n} {' '.join(map(str, range(n, n + 1 + n % 4)))}\n" for n in range(400))
    with pytest.raises(DataError, match=f"line 401: .*{problem}"):
        read(f"{content}{line}\n")
    assert len(read(f"{content}{line}\n", skip_bad_lines=True)) == 1000


WIDE = "user,Up,Heat,Alien\n1,5,,3\n2,,4,\n3,1,2,4.5\n"
RATINGS = [(1, "Alien", 3), (1, "Up", 5), (2, "Heat", 4)]
RATINGS += [(3, "Alien", 4.5), (3, "Heat", 2), (3, "Up", 1)]


@pytest.mark.parametrize(
    "content",
    [
        WIDE,
        WIDE.replace("user", "User ID"),
        "Our films,,,\n,,,\n" + WIDE.replace("\n2", "\n,,,\n\n2"),
        WIDE.replace(",", ";").replace(".", ",").replace("\n", "\r\n"),
        WIDE.replace(",,", ",NA,").replace("Up", '"Up"'),
        WIDE.replace("\n", ",\n"),
        ",user,Up,Heat,Alien\n0,1,5,,3\n1,2,,4,\n2,3,1,2,4.5\n",
        ",rating,rating,rating\n"
        + WIDE.replace("user,Up,Heat,Alien", "movie,Up,Heat,Alien\nuser,,,"),
        WIDE.replace("2,,4", "user,Up,Heat,Alien\n2,,4"),
        WIDE.replace("user,Up,Heat,Alien", "movie,Up,Heat,Alien\nuser,,,"),
    ],
)
def test_a_matrix_with_gaps_needs_no_option(read, content):
    assert triples(read(content)) == RATINGS


def test_zeros_and_ones_are_clicks(read):
    content = "user,Abba,Blur,Cream,Doves,Stars\n1,0,1,0,1,0\n2,1,0,0,0,1\n"
    expected = [(1, "Blur"), (1, "Doves"), (2, "Abba"), (2, "Stars")]
    assert pairs(read(content)) == pairs(read(content, missing=0)) == expected
    assert len(read(content, missing="none")) == 10


def test_a_zero_beside_gaps_is_a_dislike(read):
    assert triples(read("user,a,b,c\n1,0,,1\n")) == [(1, "a", 0), (1, "c", 1)]


def stars(rows=30, columns=6):
    random = np.random.default_rng(0)
    return random.integers(1, 6, (rows, columns)) * (random.random((rows, columns)) < 0.6)


def as_text(rows):
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


def entries(matrix):
    return [(u + 1, i + 1, matrix[u, i]) for u, i in zip(*np.nonzero(matrix), strict=True)]


def doubtful_matrices():
    matrix, users, items = stars(), np.arange(1, 31), np.arange(1, 7)
    coded = np.where(matrix == 0, 99, matrix)
    frame = pd.DataFrame(matrix, users, items)
    return {
        "zeros": frame.rename_axis("user").to_csv(),
        "no name in the corner": frame.to_csv(),
        "a row for each item": frame.T.rename_axis("movie").to_csv(),
        "no header": as_text(np.c_[users, coded]),
        "no ids": as_text(matrix),
        "counts, as in Jester": as_text(np.c_[(matrix > 0).sum(1), coded]),
        "a few gaps beside 99": frame.replace(0, 99)
        .rename_axis("user")
        .to_csv()
        .replace(",99", ",", 2),
        "one gap beside zeros": frame.rename_axis("user").to_csv().replace(",0", ",", 1),
        "an age": frame.replace(0, np.nan).assign(Years=users + 20).rename_axis("user").to_csv(),
        "a mean": frame.replace(0, np.nan).assign(Avg=3.3).rename_axis("user").to_csv(),
        "a form": pd.concat(
            [pd.DataFrame({"Timestamp": "2024-01-31 09:30", "User": users}, users), frame], axis=1
        ).to_csv(index=False),
        "minus one": frame.replace(0, -1).rename_axis("user").to_csv(),
    }


@pytest.mark.parametrize("kind", doubtful_matrices())
def test_the_message_gives_flags_that_work(write, command, tmp_path, kind):
    path, output = write(doubtful_matrices()[kind]), tmp_path / "out.parquet"
    status, _, message = command("convert", path, output)
    assert status == 1
    flags = re.search(r"pass ((--\w+ \S+?[ .])+)", message)[1].rstrip(" .")
    assert command("convert", path, output, *shlex.split(flags))[0] == 0
    assert triples(gpucf.read_ratings(output)) == entries(stars())


@pytest.mark.parametrize(
    "header",
    [
        "user,is_new,has_paid,left",
        "user,age,height,weight",
        "user,clicks,views,orders",
        "user,shop_id,a,b",
    ],
)
def test_a_table_of_users_is_no_matrix(read, header):
    with pytest.raises(DataError):
        read(header + "\n1,20,70,60\n2,30,,80\n")


def test_ratings_under_foreign_names_are_no_matrix(read):
    rows = [(n % 300, n % 90, n % 5 + 1, n % 28 + 1) for n in range(900)]
    with pytest.raises(DataError, match="--columns"):
        read("user,witz,bewertung,woche\n" + as_text(rows))


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (WIDE + "4,5,3\n", "line 5: it has 3 columns"),
        (WIDE + "4,5,3,1,2\n", "line 5: it has 5 columns"),
        (WIDE + "4,5,good,1\n", 'line 5: in column 3, the rating "good"'),
        (WIDE + ",5,3,1\n", "line 5: .*user id is empty"),
        (WIDE + "Average,3,3,3\n", "line 5: .*totals"),
        (WIDE.replace("Heat", "Up"), 'second "Up"'),
        (WIDE.replace("Alien", "Total"), "no item. To leave it out, pass --columns 1,2,3"),
        (WIDE + "All,3,3,3\n", "line 5: .*totals"),
        ("user,a,b,c\n" + as_text((n, 0, 1, 1) for n in range(300)) + "300,4,0,0", "line 302"),
    ],
)
def test_a_bad_matrix_is_named(read, content, problem):
    with pytest.raises(DataError, match=problem):
        read(content, layout="wide")


def test_numbered_users_are_the_same_on_ranks_and_come_from_one_file(write, small_blocks):
    matrix, options = stars(900), {"layout": "matrix", "missing": 0}
    path = write(as_text(matrix))
    assert [row for part in on_ranks(path, **options) for row in triples(part)] == entries(matrix)
    with pytest.raises(DataError, match="Join the files"):
        gpucf.read_ratings([path, write(as_text(matrix), "more.csv")], **options)


@given(
    st.dictionaries(st.tuples(st.integers(0, 9), st.integers(0, 9)), st.integers(1, 5), min_size=1)
)
def test_a_pivot_table_gives_back_its_ratings(tmp_path_factory, ratings):
    rows = sorted((*pair, value) for pair, value in (ratings | {(10, 10): 2, (11, 11): 3}).items())
    frame = pd.DataFrame(rows, columns=["user", "item", "rating"])
    path = tmp_path_factory.mktemp("wide") / "ratings"
    frame.pivot_table("rating", "user", "item").to_csv(path)
    assert triples(gpucf.read_ratings(path, layout="wide")) == rows


@pytest.mark.parametrize(
    "header",
    ["User_Id,Place_Id,Place_Ratings", "user,Hostel ID,Hostel Rating", "user,item,overall_rating"],
)
def test_a_rating_may_be_named_after_what_is_rated(read, header):
    assert triples(read(f"{header}\n1,179,3\n2,179,5\n")) == [(1, 179, 3), (2, 179, 5)]


@pytest.mark.parametrize("name", ["avg_rating", "num_ratings", "imdb_rating"])
def test_a_rating_of_everyone_is_not_the_users(read, name):
    with pytest.raises(DataError, match="known as the rating"):
        read(f"user,item,{name}\n1,179,3\n2,179,3\n")


def test_a_list_of_text_ids_in_one_cell(read):
    frame = pd.DataFrame({"user": [1, 2], "items": [["B1", "it's, too"], ["B1"]]})
    assert pairs(read(frame.to_csv(index=False))) == [(1, "B1"), (1, "it's, too"), (2, "B1")]


def test_titles_in_brackets_are_no_lists(read):
    assert pairs(read("user,item\n1,[REC]\n2,{A1-B2}\n")) == [(1, "[REC]"), (2, "{A1-B2}")]
