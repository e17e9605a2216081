import numpy as np
import pytest

from gpucf import FPSGD
from tests.planted import FACTORS, planted
from tests.ranks.threads import run_ranks


def fpsgd(**options):
    return FPSGD(**{"factors": FACTORS, "epochs": 30, "threads": 1, "device": "cpu", **options})


@pytest.mark.parametrize("size", [2, 3])
def test_ranks_that_pass_the_same_ratings_count_them_once_and_learn_as_much(size):
    train, test = planted().split(0.1)
    alone = fpsgd().fit(train, test=test)
    models = run_ranks(size, lambda comm: fpsgd(comm=comm).fit(train, test=test))
    users, items, values = test.to_arrays()
    for model in models:
        assert (model.summary["ratings"], model.summary["ranks"]) == (len(train), size)
        assert model.summary["test_rmse"] == pytest.approx(alone.summary["test_rmse"], rel=0.03)
        rmse = np.sqrt(np.mean((model.predict(users, items) - values) ** 2))
        assert rmse == pytest.approx(model.summary["test_rmse"], rel=1e-5)
