import json

import pytest

import gpucf
from tests.als.tastes import choices
from tests.planted import write_csv
from tests.trained_models import table


@pytest.fixture
def stars(tmp_path):
    return write_csv(tmp_path / "stars.csv", *choices())


@pytest.fixture
def clicks(tmp_path):
    return write_csv(tmp_path / "clicks.csv", *choices()[:2], header="user,item")


def algorithm(command, *words):
    status, out, err = command("train", *words, "--epochs", 2, "--json")
    assert status == 0, err
    return json.loads(out)["algorithm"]


def test_the_data_and_the_options_choose_the_algorithm(command, stars, clicks, tmp_path):
    assert algorithm(command, clicks) == algorithm(command, clicks, "--factors", 8) == "als"
    assert algorithm(command, stars, "--factors", 8) == "fpsgd"
    for words in ["--regularization", 0.1], ["--loss", "bpr"], ["--no-choices"]:
        assert algorithm(command, clicks, "--factors", 8, *words) == "fpsgd"
    assert algorithm(command, clicks, "--unclicked-weight", 5) == "als"
    assert "add --algorithm als" in command("train", stars, "--unclicked-weight", 5)[2]
    old = tmp_path / "old.npz"
    algorithm(command, stars, "--algorithm", "coclustering", "--output", old)
    assert algorithm(command, stars, "--warm-start", old, "--basis", 6) == "coclustering"
    status, _, err = command("train", stars, "--warm-start", old, "--factors", 8)
    assert status == 2 and "not of coclustering" in err


def test_an_unfinished_checkpoint_of_bpr_goes_on_as_bpr(command, clicks, tmp_path):
    def stop(epoch):
        if epoch.number == 2:
            raise InterruptedError

    job = gpucf.FPSGD(factors=8, epochs=2, checkpoint=tmp_path / "job", checkpoint_interval=0)
    with pytest.raises(InterruptedError):
        job.fit(clicks, on_epoch=stop)
    words = "--factors", 8, "--checkpoint", tmp_path / "job", "--output", tmp_path / "model.npz"
    assert algorithm(command, clicks, *words) == "fpsgd"


def test_train_names_the_values_and_scores_the_lists(command, stars):
    _, out, err = command("train", stars, "--factors", 8, "--epochs", 2, "--test-size", 0.2)
    assert "The values are ratings" in err and "2.5 or less" in err
    assert "test rmse" in out and "test ndcg_at_10" in out and "(popularity 0." in out


def test_recommend_explains_and_ends_with_the_prediction(command, stars, tmp_path, write):
    model = tmp_path / "model.npz"
    algorithm(command, stars, "--factors", 8, "--output", model)
    titles = write(
        "item,title\n" + "".join(f"{item},Film {item}\n" for item in range(240)), "t.csv"
    )
    visitor = write("user,item,rating\nann,3,5\nann,11,4\nann,6,1\n", "visitor.csv")
    words = "recommend", model, "--ratings", visitor, "-n", 2
    first = table(command(*words, "--explain", "--titles", titles)[1])[0]
    assert list(first)[:5] == ["user", "item", "score", "rank", "title"]
    assert {first["because_1"], first["because_2"]} == {"3", "11"} and not first["because_3"]
    assert first["because_1_title"] == f"Film {first['because_1']}"
    assert list(first)[-1] == "prediction" and 0.5 <= float(first["prediction"]) <= 5
    plain = table(command(*words, "--by", "prediction")[1])[0]
    assert list(plain) == ["user", "item", "score", "rank"]
    assert command(*words, "--by", "prediction", "--explain")[0] == 2
    assert command(*words, "--by", "luck")[0] == 2
