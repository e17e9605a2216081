"""The SGD kernel of every back end against the float64 reference."""

import itertools

import numpy as np
import pytest
from scipy.special import softmax

from gpucf.data.matrix import RatingMatrix, balanced_cuts, offsets_of
from gpucf.fpsgd.cpu import slopes as losses
from gpucf.fpsgd.kernels import NEGATIVES, Decay, Embeddings, Layout, StepSizes, UpdateRule
from gpucf.fpsgd.trainer import make_kernels
from gpucf.jit.hashing import draw
from tests.fpsgd import reference
from tests.planted import FACTORS

PACE = StepSizes(0.05, 0.02, Decay(0.01, 0.1, 0.2), Decay(0.03, 0.05, 0.1), intercept=0.125, key=5)
NO_DECAY = Decay(0.0, 0.0, 0.0)


class Problem:
    """Ratings blocked on a back end, with random parameters there and float64 copies here."""

    def __init__(self, backend, rule, rated, values, parts=1, weights=None):
        self.backend, self.rule, self.parts = backend, rule, parts
        random = np.random.default_rng(0)
        self.kernels = make_kernels(backend, rule)
        rows, columns = np.nonzero(rated)
        orders = [random.permutation(count).astype(np.uint32) for count in rated.shape]
        counts = rated.sum(axis=0)[orders[1]]
        self.layout = Layout(*orders, counts, balanced_cuts(offsets_of(counts), parts), weights)
        stored = (2 * values + 3).astype(np.float32)
        matrix = RatingMatrix(
            offsets_of(rated.sum(axis=1)), columns.astype(np.uint32), stored, rated.shape[1]
        )
        self.blocks = self.kernels.block(backend.load(matrix), self.layout, 3.0, 2.0, key=1)
        positions = np.argsort(orders[0])[rows], np.argsort(orders[1])[columns]
        self.triples = list(zip(*positions, values, strict=True))
        self.expected = [
            (
                random.uniform(0, 1.5, (count, rule.factors)) / np.sqrt(rule.factors),
                random.uniform(0.05, 0.5, (count, 2)),
            )
            for count in rated.shape
        ]

    def train(self, step_sizes, parts=None):
        sides = []
        for factors, terms in self.expected:
            padded = self.backend.zeros((len(factors), self.kernels.width))
            padded[:, : self.rule.factors] = self.backend.to_device(factors.astype(np.float32))
            sides.append(Embeddings(padded, self.backend.to_device(terms.astype(np.float32))))
        self.sides = sides
        loss = sum(
            self.blocks.train(*sides, part, step_sizes) for part in parts or range(self.parts)
        )
        self.found = [[self.backend.to_host(array) for array in side] for side in sides]
        for side in self.found:
            assert np.isfinite(side[0]).all()
            assert not side[0][:, self.rule.factors :].any()
            side[0] = side[0][:, : self.rule.factors]
        return loss

    def assert_matches_reference(self, step_sizes, tolerance):
        loss = self.train(step_sizes)
        expected_loss = reference.sgd(self.rule, step_sizes, *self.expected, self.triples)
        assert loss == pytest.approx(expected_loss, rel=100 * tolerance)
        for found, expected in zip(self.found, self.expected, strict=True):
            np.testing.assert_allclose(found[0], expected[0], atol=tolerance)
            np.testing.assert_allclose(found[1], expected[1], atol=tolerance)


def values_for(loss, count):
    random = np.random.default_rng(1)
    if loss in ("logistic", "hinge", "squared-hinge"):
        return random.choice([-1.0, 1.0], count)
    return random.integers(0, 12, count) / 4


def skewed_pattern(users=70, items=90):
    random = np.random.default_rng(2)
    rated = random.random((users, items)) < np.outer(random.random(users), random.random(items))
    rated[3], rated[:, 4], rated[5], rated[:, 6] = True, True, False, False
    return rated


@pytest.mark.parametrize(
    "rule",
    [
        *(UpdateRule(FACTORS, loss, non_negative=loss == "kl") for loss in reference.SLOPES),
        UpdateRule(FACTORS, l1=2.0, non_negative=True),
        UpdateRule(1),
        UpdateRule(100),
        UpdateRule(1024),
    ],
    ids=str,
)
def test_ratings_that_share_no_row_get_exactly_the_reference_update(backend, rule):
    rated = np.eye(75, 80, dtype=bool)[np.random.default_rng(3).permutation(75)]
    problem = Problem(backend, rule, rated, values_for(rule.loss, 75))
    problem.assert_matches_reference(PACE, tolerance=1e-5)


@pytest.mark.parametrize("parts", [1, 4])
@pytest.mark.parametrize("schedule", ["reproducible", "dynamic"])
def test_at_a_small_rate_any_order_agrees_with_the_reference(backend, parts, schedule):
    rated = skewed_pattern()
    rule = UpdateRule(FACTORS, schedule=schedule)
    problem = Problem(backend, rule, rated, values_for("squared", rated.sum()), parts)
    # One lost update would be an error of about 5e-5.
    step_sizes = StepSizes(1e-4, 1e-4, Decay(1e-4, 1e-4, 1e-4), Decay(2e-4, 1e-4, 3e-4), 0.0, key=9)
    problem.assert_matches_reference(step_sizes, tolerance=2e-5)


@pytest.mark.parametrize("schedule", ["reproducible", "dynamic"])
def test_every_rating_updates_both_of_its_rows_exactly_once(backend, schedule):
    rated = skewed_pattern()
    problem = Problem(
        backend, UpdateRule(FACTORS, schedule=schedule), rated, np.full(rated.sum(), 99)
    )
    problem.train(
        StepSizes(0.0, 1 / 1024, NO_DECAY, NO_DECAY, 0.0, key=3)
    )  # each slope is capped at 8
    orders = problem.layout.user_order, problem.layout.item_order
    for axis, order, found, start in zip(
        (1, 0), orders, problem.found, problem.expected, strict=True
    ):
        updates = (found[1][:, 0] - start[1][:, 0]) * 128
        np.testing.assert_allclose(updates, rated.sum(axis=axis)[order], atol=0.01)


def test_a_part_leaves_the_other_parts_items_alone(backend):
    rated = skewed_pattern()
    problem = Problem(backend, UpdateRule(FACTORS), rated, values_for("squared", rated.sum()), 4)
    problem.train(PACE, parts=[2])
    moved = abs(problem.found[1][0] - problem.expected[1][0]).max(axis=1) > 1e-6
    first, last = problem.layout.part_starts[2:4]
    assert moved[first:last].any()
    assert not moved[:first].any()
    assert not moved[last:].any()


def test_the_ranking_update_matches_the_reference(backend):
    # Only one item can be drawn, so the negatives are known.
    rated = np.array([[True, False, False]])
    problem = Problem(backend, UpdateRule(FACTORS, "bpr"), rated, np.ones(1))
    clicked = problem.triples[0][1]
    drawn = (clicked + 1) % 3
    problem = Problem(backend, problem.rule, rated, np.ones(1), weights=np.eye(3, dtype=int)[drawn])
    loss = problem.train(StepSizes(1e-3, 2e-3, NO_DECAY, NO_DECAY, 0.0, key=1))

    (p, _), (q, item_terms) = problem.expected
    members = [clicked] + [drawn] * NEGATIVES
    chances = softmax(item_terms[members, 0] + q[members] @ p[0])
    slopes = np.eye(1 + NEGATIVES)[0] - chances
    moves = np.bincount(members, slopes, minlength=3)
    assert loss == pytest.approx(-np.log(chances[0]), rel=1e-3)
    np.testing.assert_allclose(problem.found[0][0][0], p[0] + 1e-3 * slopes @ q[members], atol=2e-6)
    np.testing.assert_allclose(problem.found[1][0], q + 1e-3 * np.outer(moves, p[0]), atol=2e-6)
    np.testing.assert_allclose(
        problem.found[1][1][:, 0], item_terms[:, 0] + 2e-3 * moves, atol=4e-6
    )


def test_negatives_are_drawn_by_weight(backend):
    rated = np.zeros((4000, 4), bool)
    rated[:, 0] = True
    probe = Problem(backend, UpdateRule(FACTORS, "bpr"), rated, np.ones(4000))
    weights = np.roll([0, 1, 3, 0], probe.triples[0][1])
    problem = Problem(backend, probe.rule, rated, np.ones(4000), weights=weights)
    for factors, terms in problem.expected:
        factors[:], terms[:, 0] = 0, 0
    problem.train(StepSizes(0.0, 1e-5, NO_DECAY, NO_DECAY, 0.0, key=1))
    pushes = np.roll(problem.found[1][1][:, 0], -probe.triples[0][1])
    np.testing.assert_allclose(pushes / pushes[0], [1, -0.25, -0.75, 0], atol=0.02)


def test_the_rival_is_picked_by_its_share_of_the_gradient(backend):
    rated = np.zeros((6000, 3), bool)
    rated[:, 0] = True
    probe = Problem(backend, UpdateRule(FACTORS, "bpr"), rated, np.ones(6000))
    clicked = probe.triples[0][1]
    problem = Problem(
        backend, probe.rule, rated, np.ones(6000), weights=np.roll([0, 1, 1], clicked)
    )
    problem.expected[0][0][:] *= 1e-3
    problem.expected[1][1][:, 0] = biases = np.roll([0.0, -1.0, 1.0], clicked)
    problem.train(StepSizes(0.0, 1e-5, NO_DECAY, NO_DECAY, 0.0, key=1))
    expected = np.zeros(3)
    for drawn in itertools.product(np.flatnonzero(biases), repeat=NEGATIVES):
        members = [clicked, *drawn]
        expected += np.bincount(members, np.eye(4)[0] - softmax(biases[members]), 3) / 2**NEGATIVES
    np.testing.assert_allclose((problem.found[1][1][:, 0] - biases) / 0.06, expected, atol=0.03)


def test_scores_and_the_random_start(backend):
    rated = skewed_pattern()
    problem = Problem(backend, UpdateRule(100), rated, np.ones(rated.sum()))
    problem.train(StepSizes(0.0, 0.0, NO_DECAY, NO_DECAY, 0.0, key=1))
    users, items, _ = (np.array(column, np.uint32) for column in zip(*problem.triples, strict=True))
    scores = problem.kernels.scores(*problem.sides, *map(backend.to_device, (users, items)))
    (p, user_terms), (q, item_terms) = problem.expected
    expected = user_terms[users, 0] + item_terms[items, 0] + np.sum(p[users] * q[items], axis=1)
    np.testing.assert_allclose(backend.to_host(scores), expected, atol=1e-5)

    keys, factors = (
        np.array([0, 7, 2**64 - 1], np.uint64),
        backend.zeros((3, problem.kernels.width)),
    )
    problem.kernels.randomise(factors, backend.to_device(keys), -1.0, 3.0)
    uniform = (draw(keys[:, None], np.arange(100, dtype=np.uint64)) >> 40) / 2**24
    np.testing.assert_allclose(backend.to_host(factors)[:, :100], 4 * uniform - 1, atol=1e-6)
    assert not backend.to_host(factors)[:, 100:].any()


@pytest.mark.parametrize("loss", reference.SLOPES)
def test_slopes_agree_with_finite_differences(loss):
    scores = np.linspace(0.4 if loss == "kl" else -3.1, 3.3, 41, dtype=np.float32)
    for score, value in zip(scores, values_for(loss, 41).astype(np.float32), strict=True):
        slope, cost = losses.SLOPES[loss](score, value)
        assert slope == pytest.approx(reference.slope(loss, float(score), float(value)), abs=1e-4)
        assert cost == pytest.approx(reference.SLOPES[loss](float(score), float(value)), abs=1e-5)
