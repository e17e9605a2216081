"""Synthetic ratings with the size and skew of well-known sets, made once and kept in a folder."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from gpucf import Ratings
from gpucf.data.synthetic import Shape, synthetic_triples
from gpucf.io.outputs import replacing

SHAPES = {
    "tiny": Shape(120, 80, 2_000),  # for the emulator
    "ml100k": Shape(610, 9_724, 100_836, 1.2, 1.5),
    "ml1m": Shape(6_040, 3_706, 1_000_209, 1.0, 1.5),
    "ml10m": Shape(69_878, 10_677, 10_000_054, 1.2, 2.0),
    "netflix": Shape(480_189, 17_770, 100_480_507, 1.5, 2.3),
    "longtail": Shape(2_000_000, 500_000, 20_000_000, 1.0, 1.8),
    "yahoo": Shape(1_000_990, 624_961, 252_800_275, 1.5, 2.0),
}
TEST_SHARE = 0.015
COLUMNS = ("user", "item", "rating")
Triples = tuple[np.ndarray, np.ndarray, np.ndarray]


def write_text(path: Path, triples: Triples) -> Path:
    """Lines of "user item rating", as LIBMF reads them."""
    with replacing(path) as file:
        options = csv.WriteOptions(include_header=False, delimiter=" ", quoting_style="none")
        csv.write_csv(pa.table(list(triples), COLUMNS), file, options)
    return path


@dataclass(frozen=True)
class Dataset:
    """A `part` is "train" or "test". Rows are in random order."""

    name: str
    seed: int
    root: Path

    @property
    def folder(self) -> Path:
        folder = self.root / f"{self.name}-{self.seed}"
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def triples(self, part: str = "train") -> Triples:
        if not (self.folder / "train.npz").exists():
            self._generate()
        with np.load(self.folder / f"{part}.npz") as columns:
            return columns["user"], columns["item"], columns["rating"]

    def ratings(self, part: str = "train") -> Ratings:
        return Ratings.from_arrays(*self.triples(part))

    def text(self, part: str = "train") -> Path:
        path = self.folder / f"{part}.txt"
        return path if path.exists() else write_text(path, self.triples(part))

    def _generate(self) -> None:
        columns = synthetic_triples(SHAPES[self.name], self.seed)
        cut = max(int(TEST_SHARE * len(columns[0])), 200)
        for part, rows in {"test": slice(cut), "train": slice(cut, None)}.items():
            with replacing(self.folder / f"{part}.npz") as file:
                np.savez(file, **{n: c[rows] for n, c in zip(COLUMNS, columns, strict=True)})
