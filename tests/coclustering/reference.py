"""Co-clustering on a dense float64 matrix, straight from the definitions. NaN is unrated."""

import numpy as np

from gpucf import Ratings
from gpucf.coclustering.kernels import FLOOR

DIVERGENCES = ["euclidean", "i-divergence"]


def ratings_of(table):
    rows, columns = np.nonzero(~np.isnan(table))
    return Ratings.from_arrays(rows, columns, table[rows, columns])


def random_table(users, items, density=0.5, seed=0):
    """Whole stars. Every row and column has a rating."""
    random = np.random.default_rng(seed)
    rated = random.random((users, items)) < density
    rated[np.arange(users), np.arange(users) % items] = True
    rated[np.arange(items) % users, np.arange(items)] = True
    return np.where(rated, random.integers(1, 6, (users, items)), np.nan)


def planted_table(users=150, items=90, clusters=(4, 3), density=0.6, noise=0.2, seed=0):
    """Returns the table, and the labels of its rows and of its columns."""
    random = np.random.default_rng(seed)
    rows, columns = np.arange(users) % clusters[0], np.arange(items) % clusters[1]
    blocks = random.permutation(np.linspace(2, 9, np.prod(clusters))).reshape(clusters)
    table = random.normal(blocks[rows][:, columns], noise).astype(np.float32)
    return np.where(random.random(table.shape) < density, table, np.nan), rows, columns


class Dense:
    def __init__(self, table, labels, clusters, basis, divergence, baseline=None, pulls=(0, 0)):
        """`pulls` are the shrinkages of a row's mean and of a block's, in units of weight."""
        self.table, self.rated = np.nan_to_num(table).astype(float), ~np.isnan(table)
        (self.g, self.h), self.basis = labels, basis
        self.shrunk, self.multiplies = pulls[0] > 0, divergence == "i-divergence"
        self.baseline = np.full(table.shape, float(self.multiplies))
        if baseline is not None:
            self.baseline = baseline
        totals = self.rated * (self.table if self.multiplies else self.table - self.baseline)
        weights = self.rated * (self.baseline if self.multiplies else 1.0)
        by_g, by_h = np.eye(clusters[0])[self.g].T, np.eye(clusters[1])[self.h]
        each_i, each_j = np.eye(len(self.g)), np.eye(len(self.h))
        all_i, all_j = np.ones((1, len(self.g))), np.ones((len(self.h), 1))

        def sums(rows, columns):
            return np.stack([rows @ totals @ columns, rows @ weights @ columns], -1)

        def mean(rows, columns, target, pull):
            total, weight = np.moveaxis(sums(rows, columns), -1, 0)
            with np.errstate(invalid="ignore"):
                means = np.where(weight > 0, (total + pull * target) / (weight + pull), target)
            return np.maximum(means, FLOOR) if self.multiplies else means

        self.user_sums, self.block_sums = sums(each_i, by_h), sums(by_g, by_h)
        self.item_sums = sums(by_g, each_j).swapaxes(0, 1)
        self.all = mean(all_i, all_j, 0, 0)[0, 0]
        self.of_gh = mean(by_g, by_h, self.all, pulls[1])
        self.of_g = mean(by_g, all_j, self.all, pulls[1] * clusters[1])[:, 0]
        self.of_h = mean(all_i, by_h, self.all, pulls[1] * clusters[0])[0]
        self.of_i = mean(each_i, all_j, self.of_g[self.g, None], pulls[0])
        self.of_j = mean(all_i, each_j, self.of_h[self.h], pulls[0])
        self.of_ih = mean(each_i, by_h, self.of_gh[self.g], pulls[0])
        self.of_gj = mean(by_g, each_j, self.of_gh[:, self.h], pulls[0])

    def estimates(self, g=None, h=None):
        """With `g` or `h`, as if every user or item had that label, and the means were the same."""
        g = self.g if g is None else np.full_like(self.g, g)
        h = self.h if h is None else np.full_like(self.h, h)
        block, of_g, of_h = self.of_gh[g][:, h], self.of_g[g, None], self.of_h[h]
        if self.shrunk and self.basis == 6:  # half of it stays at the present labels
            present = self.of_gh[self.g][:, self.h]
            block = np.sqrt(block * present) if self.multiplies else (block + present) / 2
        ups, downs = {
            1: ([of_g, of_h], [self.all]),
            2: ([block], []),
            3: ([block, self.of_i], [of_g]),
            4: ([block, self.of_j], [of_h]),
            5: ([block, self.of_i, self.of_j], [of_g, of_h]),
            6: ([self.of_ih[:, h], self.of_gj[g]], [block]),
        }[self.basis]
        estimates = self.baseline
        for term in ups:
            estimates = estimates * term if self.multiplies else estimates + term
        for term in downs:
            estimates = estimates / term if self.multiplies else estimates - term
        return estimates

    def divergences(self, **labels):
        a, estimates = self.table, self.estimates(**labels)
        if self.multiplies:
            return self.rated * (a * np.log(np.where(a > 0, a, 1) / estimates) - a + estimates)
        return self.rated * (a - estimates) ** 2
