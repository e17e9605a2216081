import numpy as np
import pytest

import gpucf
from gpucf import Ratings
from gpucf.errors import DataError
from tests.planted import planted_triples
from tests.ranks.models import SMALL, small
from tests.ranks.threads import run_ranks

each_algorithm = pytest.mark.parametrize("algorithm", SMALL)
DEAR = 5000


def prices(spread=0.0, sign=1, swap=False):
    """Items that cost 5 to 100, and one that 40 users bought at about 20,000."""
    random = np.random.default_rng(0)
    users, items = np.nonzero(random.random((1000, 200)) < 0.3)
    values = np.linspace(5, 100, 200)[items] * random.normal(1, 0.02, len(items))
    users, items = np.append(users, np.arange(0, 1000, 25)), np.append(items, [DEAR] * 40)
    values = sign * np.append(values, 20_000 * random.normal(1, spread, 40))
    return (items, users, values) if swap else (users, items, values)


@each_algorithm
@pytest.mark.parametrize(
    ("spread", "sign", "swap"), [(0, 1, False), (0.01, -1, False), (0.01, 1, True)]
)
def test_a_value_that_its_row_bears_out_is_learnt(algorithm, spread, sign, swap):
    users, items, values = prices(spread, sign, swap)
    model = small(algorithm).fit(Ratings.from_arrays(users, items, values))
    errors = np.abs(model.predict(users, items) - values)
    assert errors[-40:].mean() < 400
    assert np.median(errors[:-40]) < 1.5
    model.update(Ratings.from_arrays(users[-1:], items[-1:], values[-1:]))
    assert model.predict(users[-1], items[-1]) == pytest.approx(values[-1], rel=0.05)


def test_ranks_judge_a_value_by_all_ratings_of_its_item():
    users, items, values = prices()
    values[0] = 900_000
    ratings = Ratings.from_arrays(users, items, values)
    model = run_ranks(3, lambda comm: small(epochs=3, comm=comm).fit(ratings))[0]
    assert model.predict(1, DEAR) == pytest.approx(20_000, rel=0.02)
    assert model.predict(np.arange(1000), items[0]).max() < 50


@each_algorithm
def test_a_lone_value_is_harmless_and_the_model_takes_it_again(algorithm, tmp_path):
    users, items, values = planted_triples()
    values = values.clip(1, 5).round()
    values[[0, 1, 5000]] = 999
    small(algorithm).fit(Ratings.from_arrays(users, items, values)).save(tmp_path / "model.npz")
    model = gpucf.load(tmp_path / "model.npz").update(Ratings.from_arrays([0], items[:1], [999]))
    assert model.predict(users, items).max() <= 5
    with pytest.raises(DataError, match="Put them on that scale"):
        model.update(Ratings.from_arrays([1, 2], [1, 2], [80, 100]))


def test_an_update_does_not_clamp_an_item_that_is_truly_dear():
    users, items, values = prices()
    model = small(epochs=2).fit(Ratings.from_arrays(users[:-40], items[:-40], values[:-40]))
    with pytest.raises(DataError, match="or retrain"):
        model.update(Ratings.from_arrays(users[-1000:], items[-1000:], values[-1000:]))


@pytest.mark.parametrize("slips", [[999] * 2, [1.5e9] * 20])
def test_a_repeated_slip_and_a_time_taken_for_a_rating_are_wild(slips):
    users, items, values = planted_triples()
    columns = [9999] * len(slips), range(len(slips)), slips
    spoilt = Ratings.from_arrays(*map(np.append, (users, items, values), columns))
    assert np.abs(small(epochs=20).fit(spoilt).predict(users, items) - values).mean() < 0.5
