from dataclasses import dataclass

import numpy as np

from gpucf.trained.parameters import Bilinear, Parameters, RowArrays, Stored
from gpucf.trained.profile import other_side
from gpucf.trained.targets import NUMBERS


@dataclass(frozen=True, eq=False)
class Vectors(RowArrays):
    vectors: np.ndarray
    biases: np.ndarray


@dataclass(frozen=True, eq=False, kw_only=True)
class SVDParameters(Parameters[Vectors]):
    algorithm = "svd"
    target = NUMBERS
    mean: float

    def predict(self, user_rows, item_rows, threads):
        products = (self.users.vectors[user_rows] * self.items.vectors[item_rows]).sum(axis=1)
        biases = self.users.biases[user_rows] + self.items.biases[item_rows]
        return np.clip(self.mean + biases + products, *self.span)

    def bilinear(self, threads):
        biases = self.users.biases + np.float32(self.mean), self.items.biases
        return Bilinear(
            self.users.vectors, self.items.vectors, *biases, lambda scores: scores.clip(*self.span)
        )

    def fold_in(self, batch, profile, threads):
        other, matrix, vectors = self.rows(other_side(batch.side)), batch.matrix, batch.rows.vectors
        for row in np.flatnonzero(batch.counts == 0):
            own = slice(*matrix.offsets[row : row + 2])
            left = (
                matrix.values[own]
                - self.mean
                - batch.new_biases[row]
                - other.biases[matrix.columns[own]]
            )
            vectors[row] = np.linalg.lstsq(other.vectors[matrix.columns[own]], left)[0]
        return Vectors(vectors, batch.new_biases)

    def to_file(self):
        return Stored({"mean": self.mean}, self.users.named("user"), self.items.named("item"))

    @classmethod
    def from_file(cls, stored, span):
        users, items = (
            Vectors.from_named("user", stored.users),
            Vectors.from_named("item", stored.shared),
        )
        return cls(users=users, items=items, span=span, **stored.details)
