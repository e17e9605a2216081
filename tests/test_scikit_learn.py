"""Models follow scikit-learn's conventions for parameters."""

import numpy as np
import pytest
from sklearn.base import clone

import gpucf
from gpucf.errors import GpucfError, OptionError
from tests.ranks.threads import run_ranks
from tests.trained_models import trained


@pytest.mark.parametrize(
    "model",
    [
        gpucf.FPSGD(factors=np.int64(300), l1=1, seed=2**40),
        gpucf.ALS(regularization=np.float32(0.5)),
        gpucf.CoClustering(shrinkage=0, divergence="i-divergence"),
        gpucf.Auto(given={"factors": 4}, epochs=3),
    ],
    ids=lambda model: model.algorithm,
)
def test_a_clone_has_the_same_options(model):
    copy, options = clone(model), model.get_params()
    assert type(copy) is type(model)
    assert copy.get_params() == options == type(model)().set_params(**options).get_params()
    assert {"seed", "device"} <= options.keys()
    assert not [name for name in options if name.startswith("_")]


def test_a_clone_is_untrained_and_shares_only_the_communicator():
    with pytest.raises(GpucfError, match="not trained"):
        clone(trained()).recommend(0)
    model = gpucf.Auto(given={"factors": 4})
    assert clone(model).given is not model.given
    assert run_ranks(1, lambda comm: clone(gpucf.ALS(comm=comm)).comm is comm) == [True]


def test_set_params_checks_all_before_it_sets_any():
    model = trained()
    before, learnt = model.get_params(), model.trained
    with pytest.raises(OptionError, match=r"factors .* must be a whole number"):
        model.set_params(seed=5, factors=0)
    with pytest.raises(OptionError, match=r"factor is not an option of FPSGD.* factors"):
        model.set_params(seed=5, factor=3)
    assert model.get_params() == before
    assert model.set_params(factors=np.int8(3)) is model
    assert type(model.factors) is int
    assert model.trained is learnt
