import logging

import pytest

import gpucf
from gpucf.errors import DataError, OptionError
from gpucf.io.reading import read_pairs
from gpucf.io.records import LONGEST_LINE
from tests.data.helpers import ROWS, lines, triples

HEADER, BODY = "user,item,rating\n", lines("{u},{i},{r}")
CLEAN = HEADER + BODY
MANY = [(n // 7, n, n % 5 + 1) for n in range(1500)]
LONG = HEADER + lines("{u},{i},{r}", MANY)

SAME = {
    "clean": CLEAN,
    "no header": BODY,
    **{f"separator {s!r}": CLEAN.replace(",", s) for s in ("\t", ";", "|", " ", "::", ", ", " | ")},
    "aligned": "user item  rating\n" + lines("{u:>5} {i:>6}\t {r} "),
    "aligned with tabs": lines("{u}\t\t{i}\t{r}"),
    "spaces and a tab": lines("{u} {i}\t{r}"),
    "quotes": '"user","item","rating"\n' + lines('"{u}","{i}","{r}"'),
    "spaces before quotes": lines('"{u}", "{i}", "{r}"'),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas among spaces": lines("{u} {i} {r}").replace(".", ","),
    "quoted decimal commas": lines('{u},{i},"{r}"').replace(".", ","),
    "Windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "a mark before data": "\ufeff" + BODY,
    "old Mac": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "blank lines": "\n\n" + CLEAN.replace("\n", "\n \n") + ",,\n",
    "a title": "Ratings, 2024\n\n" + CLEAN,
    "a title that ends in a number": "ReadReport,v2,2024\n" + CLEAN,
    "a padded title": "Ratings 2024,,\nRows,6,\n,,\n" + CLEAN,
    "a title and no header": "Ratings of May\n" + BODY,
    "a title among spaces": "Our ratings for 2024\nuser item rating\n" + lines("{u} {i} {r}"),
    "Excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "comments": "# made today\n" * 300 + BODY + "# 9,9,9\n",
    "numpy.savetxt": "# item user rating\n" + lines("{i:.18e} {u:.18e} {r:.18e}"),
    "float ids": HEADER + lines("{u}.0,{i}.0,{r}"),
    "a pandas index": ",user,item,rating\n" + lines("{n},{u},{i},{r}"),
    "pandas without names": "0,1,2\n" + BODY,
    "both": ",0,1,2\n" + lines("{n},{u},{i},{r}"),
    "R's row names": '"user" "item" "rating"\n' + lines('"{n}" {u} {i} {r}'),
    "a separator at the end": lines("{u},{i},{r},"),
    "two files joined": CLEAN + "\ufeff" + CLEAN,
    "other names": "Book-Rating;Title;ISBN;User-ID\n" + lines('{r};"a;\n""b""";{i};{u}'),
    "ids beside names": "user_name,movie_title,SCORE,movie_id,userId\n" + lines("a,b,{r},{i},{u}"),
    "typed names": "user_id:token\titem_id:token\trating:float\n" + lines("{u}\t{i}\t{r}"),
    "one unknown name": "gadget,customer,stars\n" + lines("{i},{u},{r}"),
    "MovieLens 100K": lines("{u}\t{i}\t{r}\t88125094{n}"),
    "MovieLens 1M": lines("{u}::{i}::{r}::97830076{n}"),
    "psql": " user | item | rating\n------+------+---\n" + lines(" {u} | {i} | {r}") + "(6 rows)\n",
    "mysql": "+---+\n| user | item | rating |\n+---+\n" + lines("| {u} | {i} | {r} |") + "+---+\n",
    "Markdown": "| user | item | rating |\n|---|:--|--:|\n" + lines("| {u} | {i} | {r} |"),
    "sqlcmd": HEADER + "----,----,------\n" + BODY + "\n(6 rows affected)\n",
    "Spark's quotes": "user,text,item,rating\n" + lines('{u},"a \\"b\\", c",{i},{r}'),
    "reviews with hashtags": "user,item,text,rating\n" + lines('{u},{i},"a\n\n#b",{r}'),
    "long reviews": "user,item,text,rating\n" + lines('{u},{i},"' + "so good\n" * 70 + '",{r}'),
    "a comment column": lines("{u},{i},{r},I give it 3 of 5"),
}


@pytest.mark.parametrize("name", SAME)
def test_forms_of_one_table(read, name):
    assert triples(read(SAME[name])) == ROWS


REFUSED = {
    "": "is empty",
    HEADER: "is empty",
    "1\n2\n": "only one column",
    "1,10,n/a\n" + BODY: 'line 1: the rating "n/a" is not a number',
    "1,10\n" + BODY: "line 1: .* has 2 columns",
    "1;10;3\n" + BODY: "line 1: .* has 1 column",
    "#N/A,10,3\n" + BODY: "line 1: the user id is missing",
    "a,b,n/a\nc,d,1\ne,f,2\n": "line 1",
    HEADER + lines("{u},{i},"): "line 2: the rating is empty",
    CLEAN + "Total,1217,16\n": "line 8: .*totals",
    "a,b,c\n" + BODY: "--columns",
    "user,artist_id,track_id,rating\n" + lines("{u},{i},{i},{r}"): "the item could be any of",
    "user,item,price\n" + BODY: "known as the rating",
    lines("{n},{u},{i},{r}"): "--columns",
    lines("{r},{u},{i}"): "unlike an id",
    lines("{u},{i},96498270{n}"): "more like a time",
    "Ratings for 2024\n" + lines("{u} {i} {r}"): "--header",
    "1,10\n2,10\n3,10\n4,10,5\n": "line 4: it has 3 columns",
    "user,title,item,rating\n" + lines("{u},a,{i},{r}") + "3,c, d,4,1\n": "line 8: .*quote",
    'user,item,rating\n1,2,"1,234"\n': "--decimal",
    "1;2;1.234\n1;3;17\n": "--decimal",
    "1;2;3,5\n1;3;1.234\n": "--decimal",
    lines("{u},{r},99,{r},1,2"): "wide matrix",
    lines("{u},{r},,{r}"): "--columns",
    "user,Alien,Brazil,Casablanca\n" + lines("{u},{r},,1"): "wide matrix",
    "userId,10,20\n" + lines("{u},{r},1"): "wide matrix",
    "kunde,artikel\n" + lines("u{u},i{i}"): "--header",
    lines("{u},{i},2024010{u}"): "more like a time",
    lines("{n},{u},{i}"): "numbers the rows",
    lines("{n},{u},{i},96498270{n}"): "numbers the rows",
    lines("{n},{u},{i},{r},96498270{n}"): "could be in any order",
    lines("{u},{i},252037{n},view,96498270{n}"): "may be an id",
    lines("B00000000{n},A3NHUQ33CFH3V{u},{r},96498270{n}"): "products before",
    lines("u{u} film{i} {r}") + "ann Apollo 13 5\n": "line 7: .*holds a space",
    "215 1500 1500\n" + lines("{u} {i} {r}", MANY): "sizes of a matrix",
    "user,item,rating,time\n1,2,4,964982703\n1,3,3,7,964982703\n": "line 3: .*cut in two",
    "user,title,rating\n2,Up,3\n3,Heat,2\n1,10,000,4\n": "line 4: .*quote",
    "user,item,plays\n2,7,3\n3,8,2\n1,9,1,050\n": "line 4: .*one number",
    "review_id,item,rating\n" + BODY: "known as the user",
    "user_id,age\n1,20\n2,30\n": "known as the item",
    '[{"user": 1, "item": 2}]\n': "JSON Lines",
    "1,2," + "9" * 3 * LONGEST_LINE: "the limit",
}


@pytest.mark.parametrize("content", REFUSED, ids=lambda content: repr(content[:30]))
def test_unclear_files_are_refused_by_name(read, content):
    with pytest.raises(DataError, match=REFUSED[content]):
        read(content)


BAD_LINES = {
    "1,2,nan": "not a number",
    "1,2,-inf": "not a number",
    "1,2,1e39": "too large",
    "1,2,": "rating is empty",
    ",2,3": "user id is empty",
    "1,NULL,3": "item id is missing",
    "1.23457E+11,2,3": "lost digits",
    "1,2": "2 columns",
    "1,2,3,5": "may be one number",
    '1,"2,3': "quotes",
    '1,"2"x,3': "quotes",
    "x" * 5000 + ",2,3": "4,096 bytes",
}


@pytest.mark.parametrize("line", BAD_LINES, ids=lambda line: line[:20])
def test_a_late_bad_line_is_named_or_skipped(read, small_blocks, caplog, line):
    content = f"{LONG}\n{line}\n{lines('{u},{i},{r}', MANY)}{line}\n"
    with pytest.raises(DataError, match=f"ratings.csv, line 1503: .*{BAD_LINES[line]}.*--skip"):
        read(content, threads=3)
    assert triples(read(content, skip_bad_lines=True)) == MANY
    assert "bad lines skipped: 2" in caplog.text and "line 1503" in caplog.text


@pytest.mark.parametrize(
    ("line", "row"),
    [
        ("7,1,3.5", (7, 1, 3.5)),
        ('7,1,"3,5"', (7, 1, 3.5)),
        ("7,1,2,more,columns", (7, 1, 2)),
        ("1e+05,1,2", (100_000, 1, 2)),
        ("0042,1,2", ("0042", 1, 2)),
        (f"{2**70},1,2", (str(2**70), 1, 2)),
        ('"Zoë, ""Z""",1,2', ('Zoë, "Z"', 1, 2)),
    ],
)
def test_a_late_surprise_is_kept(read, small_blocks, line, row):
    found = triples(read(f"{LONG}{line}\n"))
    assert row in found and len(found) == len(MANY) + 1


def test_a_rating_in_a_folders_name_does_not_become_a_click(write):
    with pytest.raises(DataError, match="partitioning"):
        gpucf.read_ratings(write("user,item\n1,2\n", "all/rating=5/part-0.csv").parents[1])


def test_day_numbers_may_have_decimal_commas(read):
    assert triples(read("user;item;rating;date\n1;2;5;45306,75\n1;2;1;45306,25\n")) == [(1, 2, 5)]


def test_true_and_false_are_ratings(read):
    assert triples(read(HEADER + "1,2,True\n1,3,FALSE\n")) == [(1, 2, 1), (1, 3, 0)]


def test_typed_names_among_spaces_and_tabs(read):
    found = triples(read("ann heat 5\nbob  heat\t4\ncy up 3\n"))
    assert found == [("ann", "heat", 5), ("bob", "heat", 4), ("cy", "up", 3)]


def test_a_column_that_every_later_line_gains(read, small_blocks):
    assert triples(read(CLEAN + lines("{u},{i},{r},web", MANY), duplicates="latest")) == sorted(
        {row[:2]: row for row in ROWS + MANY}.values()
    )


@pytest.mark.parametrize("separator", [",", "\t", ";", "::"])
def test_ids_are_text(read, separator):
    names = ["#tag", "=1+1", "NA", "a b 2", "auth0|5", "null", "x') DROP", "用户"]
    rows = [(name, name, 1.0) for name in names]
    assert triples(read(lines(separator.join(["{u}", "{i}", "{r}"]), rows))) == rows


def test_ids_among_spaces_may_hold_other_separators(read):
    assert triples(read(lines("auth0|{u} {i} {r}")))[0] == ("auth0|1", 10, 4)
    with pytest.raises(DataError, match="--separator"):
        read(lines("a{u},b c{i} {r}"))


def test_quotes_in_a_file_without_quoting_stay(read):
    rows = [("a", '"Weird Al" Yankovic', 1), ("b", '"open', 2), ("c", "x", 3), ("d", 'a 12" x', 4)]
    assert triples(read(lines("{u}\t{i}\t{r}", rows))) == rows


@pytest.mark.parametrize("separator", ["\t", "|", "::"])
@pytest.mark.parametrize("last", ['a 12"\tx', 'x\ta 12"'])
def test_two_stray_quotes_swallow_no_lines(read, separator, last):
    content = f'user\titem\trating\ta\tb\n1\t2\t3\t"Great\tx\n2\t2\t4\tx\tx\n3\t2\t5\t{last}\n'
    assert triples(read(content.replace("\t", separator))) == [(1, 2, 3), (2, 2, 4), (3, 2, 5)]


def test_a_quoted_text_among_tabs_may_have_several_lines(read):
    content = "user\titem\ttext\trating\ttime\n" + lines('{u}\t{i}\t"a\nb"\t{r}\t9')
    assert triples(read(content)) == ROWS


@pytest.mark.parametrize("null", ["NULL", "\\N", "NA"])
def test_a_null_among_long_codes_is_no_user(read, small_blocks, null):
    content = HEADER + lines("c0ffee-{u:08},{i},{r}", MANY)
    with pytest.raises(DataError, match="line 1502: the user id is missing"):
        read(f"{content}{null},1,2\n")
    assert "guest" in read(content + "guest,1,2\n").users.raw


@pytest.mark.parametrize(
    "content",
    [
        lines("user {u},item {i}"),
        lines("user {u}\t{i}"),
        "visitor,sku\n" + lines("a{u},b{i}") + "visitor,sku\n",
        "timestamp,user,item\n" + lines("{n},{u},{i}"),
        lines("{u},{i},2024-01-1{n}"),
    ],
)
def test_clicks(read, content):
    clicks = read(content)
    assert (len(clicks), len(clicks.users), clicks.has_values) == (6, 3, False)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("a,b,c\n" + lines("{r},{i},{u}"), {"columns": "c,B,a"}),
        ("a,b,c\n" + lines("{r},{i},{u}"), {"columns": [3, 2, 1]}),
        (lines("{n},{u},{i},{r}"), {"columns": "2,3,4"}),
        (lines("{u}~{i}~{r}"), {"separator": "~"}),
        ("Ratings for 2024\n" + lines("{u} {i} {r}"), {"header": "yes", "columns": "1,2,3"}),
        (lines("{u};{i};{r:.3f}").replace(".", ","), {"decimal": "comma"}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
    ],
)
def test_options_settle_what_is_unclear(read, content, options):
    assert triples(read(content, **options)) == ROWS


def test_bad_options(read):
    with pytest.raises(DataError, match="run from 1 to 3"):
        read(CLEAN, columns="0,1,2")
    with pytest.raises(DataError, match='no columns named "stars"'):
        read(CLEAN, columns="user,item,stars")
    for options in ({"columns": "1"}, {"encoding": "hex"}, {"separator": "ab"}):
        with pytest.raises(OptionError):
            read(CLEAN, **options)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_must_be_named(read, small_blocks, encoding):
    content = (LONG + "Zoë,1,2\n").encode(encoding)
    with pytest.raises(DataError, match="--encoding"):
        read(content, skip_bad_lines=True)
    assert "Zoë" in read(content, encoding=encoding).users.raw


@pytest.mark.parametrize("options", [{}, {"columns": "1,2,3"}])
@pytest.mark.parametrize("header", ["", "user,item,rating,timestamp\n"])
def test_the_latest_wins_by_timestamp(read, header, options):
    assert triples(read(header + "1,2,5,964982703\n1,2,1,864982703\n", **options)) == [(1, 2, 5)]


def test_a_comma_after_the_columns_leaves_the_time_out(read):
    content = "user,item,rating,time\n1,2,5,9\n1,2,1,8\n"
    assert triples(read(content, columns="user,item,rating,")) == [(1, 2, 1)]


def test_the_summary_is_one_note(read, caplog):
    with caplog.at_level(logging.INFO, "gpucf"):
        read("A title\nuserId,ISBN,score\n" + BODY + "1,10,2,x\n")
    (note,) = caplog.messages
    for fact in ('item = "ISBN"', "6 ratings, 3 users, 5 items", "0 to 5", "1 duplicate merged"):
        assert fact in note
    assert "1 line of titles" in note and "1 line with extra columns" in note


@pytest.mark.parametrize("template", ["{u},{i}", "{u} {i} {r}", "{u},{i},?", "{u},{i},"])
def test_pairs_keep_their_order_and_repeats(write, template):
    rows = ROWS[::-1] + ROWS
    users, items = read_pairs(write(lines(template, rows)))
    assert list(zip(users.to_pylist(), items.to_pylist(), strict=True)) == [r[:2] for r in rows]
