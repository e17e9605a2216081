import numpy as np
import pytest

from gpucf.data.matrix import ValueRange
from gpucf.trained.liking import Liking

RANDOM = np.random.default_rng(0)
STARS = RANDOM.choice(5, 1000, p=[0.06, 0.1, 0.26, 0.35, 0.23]) + 1


@pytest.mark.parametrize(
    ("values", "is_named", "kind", "dislikes"),
    [
        (STARS, False, "ratings", {1, 2}),
        ([*STARS, 10], False, "ratings", {1, 2}),
        (STARS, True, "counts", set()),
        (STARS[STARS > 3], False, "ratings", set()),
        (RANDOM.geometric(0.3, 1000), False, "counts", set()),
        (RANDOM.geometric(0.3, 1000) - 1, False, "counts", {0}),
        ([*RANDOM.geometric(0.3, 1000), -1], False, "counts", {-1}),
        (RANDOM.geometric(0.5, 1000).clip(1, 4), False, "counts", set()),
        ([-2, -1, 1, 1, 2, 2], False, "ratings", {-2, -1}),
        ([1, 2], False, "ratings", {1}),
        ([0] * 99 + [1], False, "counts", {0}),
        ([0] * 40 + [1] * 60, False, "ratings", {0}),
        ([-1, 1, 1], False, "ratings", {-1}),
        ([1, 1], False, "clicks", set()),
    ],
)
def test_what_is_no_click(values, is_named, kind, dislikes):
    values = np.array(values, np.float32)
    liking = Liking.of(
        ValueRange(values.min(), values.max()), values.mean(), values.std(), is_named
    )
    assert (liking.kind, set(values[~liking.is_click(values)])) == (kind, dislikes)
