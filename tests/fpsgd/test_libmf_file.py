import numpy as np
import pytest

import gpucf
from gpucf import Ratings
from gpucf.errors import DataError, ModelFileError
from tests.fpsgd.test_losses import data_for
from tests.fpsgd.test_training import fpsgd
from tests.planted import FACTORS, planted_triples

TEXT = "f 0\nm 3\nn 2\nk 2\nb 3.5\np0 T 1 2 \np1 F 0 0 \np2 T -1 1e-1 \nq0 T 3 4 \nq1 T 0.5 0 \n"


def parse(path):
    lines = [line.split() for line in path.read_text().splitlines()]
    rows = {name: (flag, np.array(numbers, float)) for name, flag, *numbers in lines[5:]}
    return dict(lines[:5]), rows


@pytest.mark.parametrize("biases", [True, False])
def test_an_exported_product_is_our_unclipped_score(tmp_path, biases):
    users, items, values = planted_triples(users=40, items=30)
    model = fpsgd(epochs=5, biases=biases).fit(Ratings.from_arrays(2 * users, items + 3, values))
    model.export_libmf(tmp_path / "model.txt")
    header, rows = parse(tmp_path / "model.txt")
    assert [header[name] for name in "fmnk"] == ["0", "79", "33", str(FACTORS + 2 * biases)]
    assert [rows[name][0] for name in ("p0", "p1", "q2", "q3")] == ["T", "F", "F", "T"]
    products = [
        rows[f"p{2 * u}"][1] @ rows[f"q{i + 3}"][1] for u, i in zip(users, items, strict=True)
    ]
    scores = np.sum(model.user_factors[users] * model.item_factors[items], axis=1)
    scores += model.intercept + model.user_biases[users] + model.item_biases[items]
    np.testing.assert_allclose(products, scores, atol=1e-5)
    loaded = gpucf.load(tmp_path / "model.txt")
    np.testing.assert_allclose(loaded.predict(2 * users, items + 3), scores, atol=1e-5)


def test_exported_classes_are_signs(tmp_path):
    ratings = data_for("logistic", users=40)
    users, items, _ = ratings.to_arrays()
    model = fpsgd(loss="logistic", epochs=5).fit(ratings)
    model.export_libmf(tmp_path / "model.txt")
    labels = gpucf.load(tmp_path / "model.txt").predict(users, items)
    np.testing.assert_array_equal(labels, np.where(model.predict(users, items) > 0.5, 1, -1))


def test_b_is_only_the_fallback_and_nothing_is_clipped(tmp_path, command):
    (tmp_path / "model.txt").write_text(TEXT)
    model = gpucf.load(tmp_path / "model.txt")
    expected = [11, -2.6, 3.5, 3.5]
    np.testing.assert_allclose(model.predict([0, 2, 1, 0], [0, 0, 0, 9]), expected, rtol=1e-6)
    model.save(tmp_path / "model.npz")
    assert gpucf.load(tmp_path / "model.npz").predict(0, 0) == 11
    status, out, _ = command("recommend", tmp_path / "model.txt", "--user", 2, "--include-seen")
    assert (status, out.splitlines()[1]) == (0, "2,1,-0.5,1")


def test_a_file_cut_anywhere_is_refused(tmp_path):
    for length in range(len(TEXT)):
        (tmp_path / "model.txt").write_text(TEXT[:length])
        with pytest.raises(ModelFileError):
            gpucf.load(tmp_path / "model.txt")


@pytest.mark.parametrize("user", ["ann", "007", -1, 10**12])
def test_ids_that_libmf_cannot_hold_are_refused(tmp_path, user):
    model = fpsgd(epochs=1).fit(Ratings.from_arrays([str(user), "1"], [0, 1], [1, 2]))
    with pytest.raises(DataError, match="user id"):
        model.export_libmf(tmp_path / "model.txt")
    assert not list(tmp_path.iterdir())
