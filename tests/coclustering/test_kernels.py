"""For given labels, each back end agrees with the dense reference."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpucf.coclustering.bases import Estimator, pair_scores
from gpucf.coclustering.cpu import passes as cpu
from gpucf.coclustering.cuda import passes as cuda
from gpucf.coclustering.kernels import Clustering, ItemRange, table_width
from gpucf.coclustering.labels import reseeded
from gpucf.coclustering.workspace import make_kernels
from gpucf.device.cpu.backend import CpuBackend
from tests.coclustering.reference import DIVERGENCES, Dense, random_table, ratings_of


def assert_close(ours, theirs, tolerance=2e-4):
    assert np.isfinite(ours).all()
    np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


def check(backend, table, clusters, basis, divergence, shrunk, piece_count=1):
    random, multiplies = np.random.default_rng(1), divergence == "i-divergence"
    labels = [random.integers(k, size=n) for k, n in zip(clusters, table.shape, strict=True)]
    levels = [np.full(table.shape[0], float(multiplies)), np.full(table.shape[1], 3.0)]
    baseline, pulls = None, (0, 0)
    if shrunk:
        levels = [level + random.uniform(-0.3, 0.3, len(level)) for level in levels]
        baseline, pulls = (np.multiply if multiplies else np.add).outer(*levels), (3.0, 7.0)
    dense = Dense(table, labels, clusters, basis, divergence, baseline, pulls)

    up, down, kernels = backend.to_device, backend.to_host, make_kernels(backend, divergence)
    ratings, cuts = ratings_of(table), np.linspace(0, table.shape[1], piece_count + 1).astype(int)
    runs, columns = [slice(*ends) for ends in pairwise(cuts.tolist())], ratings.matrix.columns
    masks = [(columns >= run.start) & (columns < run.stop) for run in runs]
    passes = kernels.load(
        [ItemRange(ratings.select(m).matrix, r) for m, r in zip(masks, runs, strict=True)]
    )
    users, items = sides = [
        Clustering(
            up(own.astype(np.uint8)), up(level.astype("f4")), backend.zeros((len(own), others, 2))
        )
        for own, level, others in zip(labels, levels, clusters[::-1], strict=True)
    ]
    users.sums[...] = 99
    for piece, run in enumerate(runs):
        passes.user_sums(piece, users, items)
        items.sums[run] = passes.item_sums(piece, users, items)
    blocks = kernels.block_sums(users, clusters[0])
    assert_close(kernels.block_sums(items, clusters[1]).swapaxes(0, 1), blocks)
    if shrunk:  # otherwise the reference has no baseline at all
        assert_close(down(users.sums), dense.user_sums)
        assert_close(down(items.sums), dense.item_sums)
        assert_close(blocks, dense.block_sums)

    def table_of(side, terms):
        table = backend.zeros((len(side.labels), table_width(side.sums.shape[1])))
        table[...] = 1
        kernels.fill_table(side, terms, table)
        return table

    estimator = Estimator(basis, divergence, *pulls, variation=np.inf)
    tables = tuple(map(table_of, sides, estimator.terms(blocks, "user")))
    rows = tuple(map(up, np.indices(table.shape).reshape(2, -1)))
    scores = down(pair_scores(backend.xp, multiplies, tables, (users.labels, items.labels), rows))
    assert_close(np.exp(scores) if multiplies else scores, dense.estimates().ravel())

    def check_costs(costs, expected):
        ours = down(costs)[:, : len(expected)]
        if multiplies:  # the kernels leave out what is the same for all candidates
            ours, expected = ours - ours[:, :1], expected - expected[0]
        assert_close(ours, expected.T, 2e-3)
        singles = costs.astype(np.float32)
        chosen = down(kernels.cheapest(singles, len(expected)))
        assert (chosen == down(singles)[:, : len(expected)].argmin(axis=1)).all()

    costs = passes.user_costs(tables[0], kernels.candidates(tables[1]), items.labels)
    check_costs(costs, np.array([dense.divergences(g=g).sum(1) for g in range(clusters[0])]))
    fixed, candidates = map(table_of, sides[::-1], estimator.terms(blocks, "item"))
    arguments = fixed, kernels.candidates(candidates), users.labels
    costs = backend.xp.concatenate([passes.item_costs(n, *arguments) for n in range(piece_count)])
    check_costs(costs, np.array([dense.divergences(h=h).sum(0) for h in range(clusters[1])]))


@pytest.mark.parametrize("shrunk", [False, True])
@pytest.mark.parametrize("basis", range(1, 7))
@pytest.mark.parametrize("divergence", DIVERGENCES)
def test_every_basis(backend, divergence, basis, shrunk):
    check(backend, random_table(23, 17), (4, 3), basis, divergence, shrunk)


@pytest.mark.parametrize("clusters", [(1, 1), (1, 17), (16, 16), (33, 2), (256, 5), (7, 256)])
@pytest.mark.parametrize(("divergence", "basis"), [("euclidean", 6), ("i-divergence", 5)])
def test_cluster_counts(backend, divergence, basis, clusters):
    check(backend, random_table(41, 37), clusters, basis, divergence, shrunk=True, piece_count=2)


@pytest.mark.parametrize("divergence", DIVERGENCES)
def test_rows_and_tables_that_are_split(backend, divergence, monkeypatch):
    monkeypatch.setattr(cuda, "SEGMENT", 37)
    monkeypatch.setattr(cpu, "TASK_CELLS", 50)
    monkeypatch.setattr(cpu, "TASK_RATINGS", 200)
    monkeypatch.setattr(cpu, "RATINGS_A_CELL", 1)
    check(backend, random_table(90, 80, 0.95), (3, 5), 6, divergence, shrunk=True)


@given(
    shape=st.tuples(st.integers(1, 25), st.integers(3, 25)),
    clusters=st.tuples(st.integers(1, 256), st.integers(1, 256)),
    density=st.floats(0, 1),
    basis=st.integers(1, 6),
    divergence=st.sampled_from(DIVERGENCES),
    shrunk=st.booleans(),
    pieces=st.integers(1, 3),
)
def test_any_shape(shape, clusters, density, basis, divergence, shrunk, pieces):
    check(CpuBackend(2), random_table(*shape, density), clusters, basis, divergence, shrunk, pieces)


def test_ties_go_to_the_lowest_label(backend):
    costs = np.zeros((2, 16), np.float32)
    costs[0, :2], costs[:, 5:] = 1, -1
    labels = make_kernels(backend, "euclidean").cheapest(backend.to_device(costs), 5)
    assert backend.to_host(labels).tolist() == [2, 0]


@given(st.lists(st.integers(0, 7), min_size=1, max_size=40), st.integers(8, 12))
def test_reseeding_only_splits_clusters_and_ignores_row_order(labels, clusters):
    labels, keys = np.array(labels, np.uint8), np.arange(len(labels), dtype=np.uint64)
    new = reseeded(labels, keys, clusters)
    assert len(set(new)) == min(clusters, len(labels))
    assert len(set(zip(new, labels, strict=True))) == len(set(new))
    assert (reseeded(labels[::-1], keys[::-1], clusters)[::-1] == new).all()
