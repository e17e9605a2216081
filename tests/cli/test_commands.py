import bz2
import gzip
import json
import lzma
import re

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import gpucf
from tests.planted import FACTORS, write_csv
from tests.trained_models import RATED, held_out, table, trained, triples

ODD_IDS = ["0042", "42", str(10**30), "-7", "-Xk_3", "@ann", 'a,"b"', "東京", "<b>"]
ODD_IDS += ["+8QAbc==", "+a/b+9Zg", "-_9xQw==", "+1 555-0100", "@ann@example.org"]
FORMULAS = ["=1+1", "@SUM(A1)", "+A1|x!y", "-2+3", "+SUM (A1)", "-[a]b!A1"]


def column(text, name):
    return [row[name] for row in table(text)]


@pytest.fixture
def test_file(tmp_path):
    return write_csv(tmp_path / "test.csv", *held_out().to_arrays())


@pytest.fixture
def odd(tmp_path):
    """A model in which every odd id is a user and an item."""
    ids = ODD_IDS + FORMULAS
    ratings = gpucf.Ratings.from_arrays(ids, ids, np.arange(len(ids)))
    gpucf.FPSGD(factors=FACTORS, epochs=1).fit(ratings).save(tmp_path / "odd.npz")
    parquet.write_table(pa.table({"user": ids, "item": ids}), tmp_path / "pairs.parquet")
    return tmp_path / "odd.npz"


def test_predict_keeps_the_order_and_the_repeats(command, saved, tmp_path, monkeypatch):
    monkeypatch.setattr("gpucf.cli.predict.PIECE", 3)
    users, items = ["7", "2", "7", "new"], ["1", "5", "1", "5"]
    pairs = write_csv(tmp_path / "pairs.csv", users, items, header="user,item")
    status, out, err = command("predict", saved, pairs)
    assert (status, out.splitlines()[0]) == (0, "user,item,prediction")
    assert (column(out, "user"), column(out, "item")) == (users, items)
    np.testing.assert_array_equal(
        np.float32(column(out, "prediction")), trained().predict(users, items)
    )
    assert "1 (25.0%) name an unknown user" in err


@pytest.mark.parametrize("name", ["predict", "recommend", "similar"])
def test_ids_come_back_exactly_but_formulas_stay_text(command, odd, tmp_path, name):
    words = name, odd, *([tmp_path / "pairs.parquet"] if name == "predict" else ["-n", 30])
    _, out, err = command(*words)
    assert set(column(out, "item")) == {*ODD_IDS, *("'" + text for text in FORMULAS)}
    assert "--verbatim" in err
    assert set(column(command(*words, "--verbatim")[1], "item")) == {*ODD_IDS, *FORMULAS}
    command(*words, "--output", tmp_path / "out.parquet")
    assert set(parquet.read_table(tmp_path / "out.parquet")["item"].to_pylist()) == {
        *ODD_IDS,
        *FORMULAS,
    }


@pytest.mark.parametrize(("suffix", "library"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_output_is_what_its_name_says(command, saved, tmp_path, suffix, library):
    words, path = ("recommend", saved, "--user", 3, "--output"), tmp_path / f"top.csv.{suffix}"
    command(*words, path)
    assert library.decompress(path.read_bytes()).decode() == command(*words, "-")[1] != ""


def test_recommend_streams_every_user(command, saved, tmp_path, monkeypatch):
    items, scores = trained().recommend(n=3)
    monkeypatch.setattr("gpucf.trained.seen.BATCH_ENTRIES", 2000)
    assert command("recommend", saved, "-n", 3, "--output", tmp_path / "top.parquet")[:2] == (0, "")
    expected = {
        "user": np.repeat(np.arange(300), 3).tolist(),
        "item": items.ravel().tolist(),
        "score": scores.ravel().tolist(),
        "rank": [1, 2, 3] * 300,
        "prediction": trained().predict(np.repeat(np.arange(300), 3), items.ravel()).tolist(),
    }
    assert parquet.read_table(tmp_path / "top.parquet").to_pydict() == expected
    assert column(command("recommend", saved, "-n", 3)[1], "item") == list(
        map(str, expected["item"])
    )


@pytest.mark.parametrize(
    "content",
    [
        b"A\nB\n",
        b'\xef\xbb\xbf"A"\r\n\r\n B ',
        b"item_id\nA\nB\n",
        b"why;movieId\nold;A\nrude;B\n",
        b"A,old\nB,rude\n",
        b"A.0\nB.0\n",
        b",0\n0,A\n1,B\n",
        b'"","x"\n"1",A\n"2",B\n',
    ],
)
def test_a_list_of_ids_is_read_as_people_save_it(command, saved, tmp_path, content):
    best = [str(item) for item in trained().recommend(3, n=4)[0]]
    content = content.replace(b"A", best[0].encode()).replace(b"B", best[2].encode())
    (tmp_path / "ids.gz").write_bytes(gzip.compress(content))
    for flag, expected in ("--allow", best[::2]), ("--deny", best[1::2]):
        _, out, err = command("recommend", saved, "--user", 3, "-n", 2, flag, tmp_path / "ids.gz")
        assert (column(out, "item"), err) == (expected, "")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1,2,3", "side by side"),
        ("1 2", "side by side"),
        ('"1\n2\n', "quotes"),
        ("x,\n,y", "no id"),
        ("[1, 2]", "side by side"),
        ("1,7,4.5\n2,8,3.5\n", "could be any of"),
        ("old,1\nrude,2\nold,3\n", "could be any of"),
        ("1\n2,3\n", "more than an id"),
        ("1 sold out\n2 sold out\n", "more than an id"),
    ],
)
def test_an_unclear_deny_list_is_refused(command, saved, tmp_path, content, message):
    (tmp_path / "deny").write_text(content)
    status, out, err = command("recommend", saved, "--deny", tmp_path / "deny")
    assert (status, out) == (1, "")
    assert message in err


def test_a_parquet_column_s_name_is_not_an_id(command, saved, tmp_path):
    parquet.write_table(pa.table({"0": [5, 6], "__index_level_0__": [1, 2]}), tmp_path / "ids")
    out = command("recommend", saved, "--users", tmp_path / "ids", "-n", 1)[1]
    assert column(out, "user") == ["5", "6"]


def test_a_typed_id_may_be_a_float_but_not_empty(command, saved):
    assert command("recommend", saved, "--user", "3.0") == command("recommend", saved, "--user", 3)
    assert "--user is empty" in command("recommend", saved, "--user", "")[2]


def test_users_come_from_a_file_or_from_their_ratings(command, saved, tmp_path):
    (tmp_path / "users.txt").write_text("user\n9\nann\n")
    _, out, err = command("recommend", saved, "--users", tmp_path / "users.txt", "-n", 1)
    assert column(out, "user") == ["9", "ann"]
    assert "1 of 2 users" in err
    new = write_csv(tmp_path / "new.csv", ["ann", "ann", 9], [1, 2, 3], [5, 1, 4])
    out = command("recommend", saved, "--ratings", new)[1]
    expected = trained().update(gpucf.read_ratings(new)).recommend([9, "ann"])[0]
    assert column(out, "item") == list(map(str, expected.ravel()))


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        ('movieId,title,genres\n1,"Amélie, The",Comedy\n2,-30-,Drama\n', ()),
        ("1::Amélie, The::Comedy\n2::-30-::Drama\n", ()),
        ("year\tname\tid\n2001\tAmélie, The\t1\n1959\t-30-\t2\n", ()),
        ("1|2001|Amélie, The\n2|1959|-30-\n", ()),
        (',k,t\n0,1,"Amélie, The"\n1,2,-30-\n', ()),
        ("x|1|Amélie, The\ny|2|-30-\n", ("--title-columns", "2,3")),
    ],
)
def test_titles_are_joined_and_stay_text(command, saved, tmp_path, content, flags):
    (tmp_path / "titles").write_text(content, encoding="cp1252")
    words = "similar", saved, "--item", 5, "-n", 200, "--titles", tmp_path / "titles", *flags
    assert "--encoding" in command(*words)[2]
    titles = {
        row["similar"]: row["title"] for row in table(command(*words, "--encoding", "cp1252")[1])
    }
    assert (titles["1"], titles["2"], titles["3"], len(titles)) == ("Amélie, The", "'-30-", "", 119)


def test_evaluate_prints_what_python_returns(command, saved, test_file):
    report = json.loads(command("evaluate", saved, test_file, "--json")[1])
    assert report == trained().evaluate(held_out())
    line = rf"rmse +{report['rmse']:.4f} +{report['baseline_rmse']:.4f}\n"
    assert re.search(line, command("evaluate", saved, test_file)[1])
    assert "spread" in command("evaluate", saved, test_file, "--folds", 2)[1]


def test_update_may_replace_its_model(command, saved, tmp_path):
    new = write_csv(tmp_path / "new.csv", ["ann", 1], [1, "film"], [5, 2])
    status, out, _ = command("update", saved, new, "--output", saved, "--json")
    assert (status, json.loads(out)["new_users"], json.loads(out)["new_items"]) == (0, 1, 1)
    expected = trained().update(gpucf.read_ratings(new))
    np.testing.assert_equal(gpucf.load(saved).recommend(), expected.recommend())


@pytest.mark.parametrize(
    "name", ["predict", "evaluate", "update", "report", "recommend", "similar"]
)
def test_mistakes_give_one_message_and_harm_nothing(command, saved, test_file, tmp_path, name):
    def fails(message, model=saved, data=test_file, output=tmp_path / "old"):
        inputs = {"recommend": ["--ratings", data], "similar": []}.get(name, [data])
        status, out, err = command(
            name, model, *inputs, *["--output", output] * (name != "evaluate")
        )
        assert status and not out and message in err.splitlines()[-1]
        assert (tmp_path / "old").read_text() == "yesterday"

    (tmp_path / "old").write_text("yesterday")
    (tmp_path / "cut.npz").write_bytes(saved.read_bytes()[:5000])
    fails("cut short", model=tmp_path / "cut.npz")
    fails("not a gpucf model", model=test_file)
    if name != "similar":
        users, items, values = triples()
        fails("swapped", data=write_csv(tmp_path / "swapped.csv", items, users, values))
        fails("does not exist", data=tmp_path / "missing.csv")
    if name != "evaluate":
        fails("folder does not exist", output=tmp_path / "no" / "out")
        fails("also an input", output=test_file if name == "update" else saved)


@pytest.mark.parametrize("kind", ["coclustering", "clicks"])
def test_the_report_stands_alone_and_keeps_text_as_text(command, kind, tmp_path):
    model = tmp_path / "<script>é.npz"
    trained(kind).save(model)
    ratings = write_csv(
        tmp_path / "all.csv", *triples(kind), header="user,item" + ",rating" * (kind in RATED)
    )
    assert command("report", model, ratings, "--output", tmp_path / "page.html")[0] == 0
    page = (tmp_path / "page.html").read_text()
    assert "&lt;script&gt;&#233;" in page
    assert not re.search(r'<script|href|src="(?!data:)', page)
    assert page.count("<img") == 3 + (trained(kind).algorithm == "coclustering")
    assert f"{trained(kind).evaluate(held_out(kind))['ndcg_at_10']:.4f}" in page


def test_a_report_without_ratings_shows_what_training_measured(command, saved):
    assert f"{trained().summary['test_rmse']:.4f}" in command("report", saved)[1]


@pytest.mark.parametrize("name", ["predict", "update"])
def test_a_command_that_needs_no_gpu_takes_cpu_and_refuses_cuda(command, saved, write, name):
    ratings = write("user,item,rating\n1,2,3\n")
    words = name, saved, ratings, "--output", saved.with_name("result"), "--device"
    assert command(*words, "cpu")[0] == 0
    status, _, errors = command(*words, "cuda")
    assert status == 2 and "always runs on the CPU" in errors
