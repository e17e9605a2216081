"""Small models of either algorithm, and a way to compare two."""

from numpy.testing import assert_array_equal

from gpucf import FPSGD, CoClustering
from gpucf.trained.model_file import to_file
from tests.planted import FACTORS

SMALL = {
    "fpsgd": (FPSGD, {"factors": FACTORS}),
    "coclustering": (CoClustering, {"user_clusters": 4, "item_clusters": 4}),
}


def small(algorithm="fpsgd", **options):
    kind, sizes = SMALL[algorithm]
    return kind(**{"threads": 1, "device": "cpu", **sizes, **options})


def assert_same_model(one, other):
    ours, theirs = (to_file(model.trained)[1] for model in (one, other))
    assert ours.keys() == theirs.keys()
    for name, array in ours.items():
        assert_array_equal(array, theirs[name], err_msg=name, strict=True)
