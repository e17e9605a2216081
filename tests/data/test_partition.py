import numpy as np
import pytest
from numpy.testing import assert_equal

import gpucf
from gpucf.data.partition import Partition
from tests.planted import planted, planted_triples, write_csv
from tests.ranks.models import assert_same_model, small
from tests.ranks.threads import run_ranks


@pytest.mark.parametrize("share", [0, 0.1, 0.9, 1])
def test_a_partition_in_place_equals_a_copy_and_is_undone(share):
    ratings, original = planted(density=0.03), planted(density=0.03)
    mask = np.random.default_rng(0).random(len(ratings)) < share
    split = Partition(ratings, mask, in_place=True, threads=2)
    for ours, copied in zip((split.rest, split.held), original.divide(mask), strict=True):
        assert_equal(vars(ours.matrix), vars(copied.matrix))
    assert share == 1 or np.shares_memory(split.rest.matrix.values, ratings.matrix.values)
    assert_equal(vars(split.restore().matrix), vars(original.select(mask).matrix))
    assert_equal(vars(ratings.matrix), vars(original.matrix))


@pytest.mark.parametrize("ranks", [1, 2])
def test_the_callers_ratings_never_change_and_give_the_same_model_as_a_file(ranks, tmp_path):
    ratings, path = planted(), write_csv(tmp_path / "ratings.csv", *planted_triples())

    def check(epoch):
        assert_equal(vars(ratings.matrix), vars(planted().matrix))

    def fit(source, name):
        def work(comm):
            model = small(epochs=2, comm=comm).fit(source, test_size=0.2, on_epoch=check)
            model.save(tmp_path / name)

        run_ranks(ranks, work)
        return gpucf.load(tmp_path / name)

    assert_same_model(fit(ratings, "given.npz"), fit(path, "read.npz"))
