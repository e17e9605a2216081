"""What an algorithm supplies, and is given, so that the code that uses a model is written once."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from gpucf.data.matrix import RatingMatrix
from gpucf.models.model_file import Arrays

Side = Literal["user", "item"]


class Bilinear(NamedTuple):
    """A model as link(user_biases[u] + item_biases[i] + user_vectors[u] . item_vectors[i]).

    The arrays are finite, contiguous float32. Items are ranked before the link is applied.
    """

    user_vectors: np.ndarray  # [users, width]
    item_vectors: np.ndarray  # [items, width]
    user_biases: np.ndarray  # with any intercept
    item_biases: np.ndarray
    link: Callable[[np.ndarray], np.ndarray]  # to predictions; it never descends


class FoldIn(NamedTuple):
    """New ratings for some rows of one side, while the other side stays as it is.

    A model's per-item arrays are those of `shared_arrays` whose names begin with "item_".
    """

    side: Side
    matrix: RatingMatrix  # these rows, none empty, by all rows of the other side
    arrays: Arrays  # copies of these rows of the side's arrays; zeros where `counts` is 0
    counts: np.ndarray  # int64: the earlier ratings that `arrays` stand for
    old_biases: np.ndarray  # these rows' baseline biases before the new ratings
    new_biases: np.ndarray  # and after them
