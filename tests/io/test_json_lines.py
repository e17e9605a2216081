import gzip
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpucf
from gpucf.errors import DataError
from tests.data.helpers import triples
from tests.io.conftest import on_ranks

EXPECTED = [("A1", "B1", 5.0), ("A2", "B1", 2.0)]
KEYS = {
    "Amazon 2018": ("reviewerID", "asin", "overall", "unixReviewTime"),
    "Amazon 2023": ("user_id", "asin", "rating", "timestamp"),
    "Yelp": ("user_id", "business_id", "stars", "date"),
    "capitals": ("USER", "ITEM", "RATING", "TIME"),
}
EXTRAS = {
    "Amazon 2018": {"reviewerName": "Ann", "style": {"Size:": "L"}, "vote": "3", "summary": "ok"},
    "Amazon 2023": {"title": "Fine", "parent_asin": "B0", "images": [], "helpful_vote": 1},
    "Yelp": {"review_id": "r", "useful": 0, "text": 'A 12" pizza.\nNice, "really'},
}


def lines_of(objects):
    return "".join(json.dumps(one) + "\n" for one in objects)


def reviews(count):
    text = 'a 12" record'
    return [
        {"user": n // 7, "item": n % 50, "rating": n % 5 + 1, "text": text} for n in range(count)
    ]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("kind", KEYS)
def test_published_reviews_need_no_option(read, kind, pack):
    time = "2015-09-04 00:00:00" if kind == "Yelp" else 1441324800
    rows = [dict(zip(KEYS[kind], (*row, time), strict=True)) for row in EXPECTED]
    ratings = read(pack(lines_of(row | EXTRAS.get(kind, {}) for row in rows).encode()))
    assert triples(ratings) == EXPECTED
    assert ratings.timestamps.tolist() == [1441324800] * 2


ONE, TWO = '{"user": "A1", "item": "B1", "rating": 5}', '{"item": "B1", "user": "A2", "rating": 2}'


@pytest.mark.parametrize(
    "content",
    [
        f"{ONE}\n{TWO}",
        f"\ufeff{ONE}\r\n\r\n  \r\n{TWO}\r\n",
        f"Reviews of 2024\n\n{ONE}\n{TWO}\n",
        ONE.replace("5", '"5.0"') + f"\n{TWO}\n",
        ONE.replace("A1", " A1") + f"\n{TWO}\n",
        ONE.replace("}", ', "text": "cut \\ud83d"}') + f"\n{TWO}\n",
    ],
)
def test_untidy_files_give_the_same(read, content):
    assert triples(read(content)) == EXPECTED


def test_a_missing_time_is_unknown(read):
    ratings = read(ONE + "\n" + TWO.replace("}", ', "time": 1441324800}'))
    np.testing.assert_equal(ratings.timestamps, [np.nan, 1441324800])


BAD = {
    '{"user": 1, "item": 2}': 'it has no "rating"',
    '{"user": null, "item": 2, "rating": 3}': 'it has no "user"',
    '{"user": [1], "item": 2, "rating": 3}': "not a number or a string",
    '{"user": 1, "item": 2, "rating": NaN}': "not a number",
    '{"user": 1, "item": 2, "rating": 1e300}': "too large",
    '{"user": 1, "item": 2, "rat': "not JSON",
    '{"user": "' + "x" * 5000 + '", "item": 2, "rating": 3}': "4,096 bytes",
    "null": "not a JSON object",
    "[1, 2, 3]": "not a JSON object",
    "[" * 100_000: "nested too deeply",
}


@pytest.mark.parametrize("line", BAD, ids=lambda line: line[:40])
def test_a_bad_line_is_named(read, small_blocks, line):
    content = lines_of(reviews(300)) + line + "\n"
    with pytest.raises(DataError, match=f"ratings.csv, line 301: .*{BAD[line]}"):
        read(content)
    assert len(read(content, skip_bad_lines=True)) == 300


def test_a_rating_after_many_clicks_is_not_lost(read):
    clicks = [{"user": n, "item": 1} for n in range(300)]
    assert not read(lines_of(clicks)).has_values
    with pytest.raises(DataError, match=r'has a "stars" on some lines'):
        read(lines_of([*clicks, {"user": 1, "item": 2, "stars": 4}]), skip_bad_lines=True)


def test_events(read):
    log = [{"user": 1, "item": 2, "event": event} for event in ("view", "buy", "view")]
    assert triples(read(lines_of(log), events="view=1,buy=10")) == [(1, 2, 12.0)]


def test_ranks_read_every_line_once(write, small_blocks):
    path = write(lines_of(reviews(700)))
    found = [row for part in on_ranks(path) for row in triples(part)]
    assert found == triples(gpucf.read_ratings(path)) and len(found) == 700


IDS = st.integers(-(2**70), 2**70) | st.text('ab1"\\é😀', min_size=1, max_size=4)


@given(st.lists(st.tuples(IDS, IDS, st.integers(1, 5)), min_size=1, max_size=12))
def test_any_ids_come_back_as_from_arrays(tmp_path_factory, rows):
    path = tmp_path_factory.mktemp("json") / "ratings"
    path.write_text(lines_of({"user": u, "item": i, "rating": r} for u, i, r in rows))
    expected = gpucf.Ratings.from_arrays(*map(list, zip(*rows, strict=True)))
    assert triples(gpucf.read_ratings(path)) == triples(expected)


def test_titles_may_be_json_lines_too(write, command, saved):
    items = gpucf.load(saved).trained.items.raw.tolist()
    titles = write(lines_of({"item_id": item, "name": f"Film {item}"} for item in items), "t.json")
    status, output, _ = command("similar", saved, "--item", items[0], "--titles", titles)
    assert status == 0 and "Film " in output


def test_features_may_be_json_lines_too(write):
    items = [{"item": n, "genres": ["a", "b"][: 1 + n % 2], "price": n} for n in range(51)]
    ratings, features = write(lines_of(reviews(700))), write(lines_of(items), "items.json")
    assert 50 in gpucf.FPSGD(epochs=2).fit(ratings, item_features=features).trained.items.raw


@pytest.mark.parametrize(
    ("content", "cure"),
    [("{'user': 1, 'item': 2}", "literal_eval"), ('{"user": 1, "item": [2, 3]}', "explode")],
)
def test_what_is_not_quite_json_lines_gets_its_cure(read, content, cure):
    with pytest.raises(DataError, match=cure):
        read(content)
