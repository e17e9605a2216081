import numpy as np
import pytest

from gpucf import Ratings
from gpucf.errors import DataError, OptionError
from tests.fpsgd.test_losses import data_for
from tests.fpsgd.test_training import fpsgd
from tests.planted import planted, planted_triples
from tests.ranks.threads import run_ranks


@pytest.mark.parametrize(("loss", "metric"), [("squared", "rmse"), ("bpr", "ndcg_at_10")])
def test_nightly_warm_starts_keep_up_with_a_cold_one_in_fewer_epochs(loss, metric):
    today, test = data_for(loss, noise=0.7).split(0.2)
    cold = fpsgd().fit(today, test=test)
    model = fpsgd().fit(today.split(0.05, seed=1)[0])
    for _ in range(4):
        model = fpsgd().fit(today, test=test, warm_start=model)
        assert model.summary[f"test_{metric}"] == pytest.approx(
            cold.summary[f"test_{metric}"], rel=0.04 if loss == "squared" else 0.08
        )
    assert len(model.history) <= 0.75 * len(cold.history)


@pytest.mark.parametrize("first", [{}, {"epochs": 1}, {"regularization": 1.0}], ids=str)
def test_a_small_or_poor_first_model_is_not_locked_in(first):
    today, test = planted(users=600, noise=0.7).split(0.2)
    model = fpsgd(**first).fit(today.split(0.05, seed=1)[1])
    for share in 0.1, 0.3, 0.6, 0.99, 0.99:
        model = fpsgd().fit(today.split(share, seed=1)[1], test=test, warm_start=model)
    assert model.summary["test_rmse"] < 1.01 * fpsgd().fit(today, test=test).summary["test_rmse"]


def test_rows_are_matched_by_raw_id_when_ids_come_and_go(device):
    users, items, values = planted_triples(users=150)
    old_part, new_part = (users >= 10) & (items < 110), (users < 140) & (items >= 10)
    old = fpsgd(epochs=30).fit(
        Ratings.from_arrays(users[old_part], items[old_part], values[old_part])
    )
    # One text id turns the whole map to text, which sorts in another order.
    names = np.where(users == 0, "newcomer", users.astype(str))
    today = Ratings.from_arrays(names[new_part], items[new_part], values[new_part])
    new = fpsgd(epochs=1, learning_rate=1e-9, device=device).fit(today, warm_start=old)
    both = old_part & new_part
    predictions = [model.predict(users[both], items[both]) for model in (old, new)]
    assert np.corrcoef(predictions)[0, 1] > 0.99


def test_a_model_of_another_shape_or_other_ids_is_refused():
    old = fpsgd(epochs=2).fit(planted())
    with pytest.raises(OptionError, match="8 factors"):
        fpsgd(factors=4).fit(planted(), warm_start=old)
    users, items, values = planted_triples()
    with pytest.raises(DataError, match="knows only"):
        fpsgd().fit(Ratings.from_arrays(users + 1000, items + 1000, values), warm_start=old)


def test_ranks_that_start_from_different_models_are_refused():
    olds = [fpsgd(epochs=2, seed=seed).fit(planted()) for seed in range(2)]
    with pytest.raises(OptionError, match="warm_start"):
        run_ranks(2, lambda comm: fpsgd(comm=comm).fit(planted(), warm_start=olds[comm.rank]))
