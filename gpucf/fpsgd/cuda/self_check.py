"""The self-check of FPSGD's kernels, as they compile for one update rule."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from gpucf.data.matrix import offsets_of
from gpucf.device.cuda.backend import CudaBackend
from gpucf.device.cuda.planted import (
    HEAVY_USERS,
    ITEM_KINDS,
    UNRATED_KIND,
    USER_KINDS,
    VALUES,
    planted_matrix,
)
from gpucf.device.cuda.self_check import SelfCheck, expect
from gpucf.fpsgd.cpu.slopes import SLOPES
from gpucf.fpsgd.cuda.passes import CudaFactorKernels
from gpucf.fpsgd.cuda.tuning import Tuning
from gpucf.fpsgd.kernels import (
    BIAS,
    NEGATIVES,
    Decay,
    Embeddings,
    Layout,
    StepSizes,
    UpdateRule,
)
from gpucf.fpsgd.options import FPSGDOptions
from gpucf.fpsgd.settings import loss_for, update_rule
from gpucf.jit.hashing import GOLDEN, mix
from gpucf.serving.top_check import TOP_CHECK

NO_DECAY = Decay(0, 0, 0)
INTERCEPT = 0.1
# A step that moves nothing. Each check turns on only what it is about.
STILL = StepSizes(
    rate=0.0, bias_rate=0.0, user_decay=NO_DECAY, item_decay=NO_DECAY, intercept=INTERCEPT, key=0
)


def checks_for(options: FPSGDOptions, clicks: bool) -> list[SelfCheck]:
    """Ranking is validated by top-N, so that is checked with it."""
    rule = update_rule(options, loss_for(options.loss, clicks))
    return [sgd_check(rule), TOP_CHECK] if rule.is_ranking else [sgd_check(rule)]


def sgd_check(rule: UpdateRule) -> SelfCheck:
    def run(gpu: CudaBackend) -> None:
        problem = _Problem(gpu, rule)
        problem.check_random_start()
        problem.check_scores()
        problem.check_no_update_is_lost()
        problem.check_gradient()
        if not rule.is_ranking:
            problem.check_skipping()

    traits = [f"{rule.factors} factors", f"the {rule.loss} loss"]
    if rule.l1:
        traits.append("L1")
    if rule.non_negative:
        traits.append("no negative factors")
    return SelfCheck(f"FPSGD ({', '.join(traits)})", run)


class _Problem:
    """Rows of one kind start alike, and ranking draws its negatives from the unrated kind.

    Every multiprocessor gets a tile, and each user has about one rating in each tile.
    """

    def __init__(self, gpu: CudaBackend, rule: UpdateRule) -> None:
        level = 0.5 / math.sqrt(rule.factors)  # scores then lie near 0.5, away from every kink
        self.gpu, self.rule = gpu, replace(rule, l1=0.05 * level if rule.l1 else 0.0)
        matrix = planted_matrix(gpu, row_length=gpu.multiprocessors)
        users, items = np.arange(matrix.user_count), np.arange(matrix.item_count)
        self.user_kinds, self.item_kinds = users % USER_KINDS, items % ITEM_KINDS
        self.is_drawn = self.item_kinds == UNRATED_KIND
        rows, columns = matrix.user_rows(), matrix.columns
        self.user_kind_counts = _kind_counts(rows, columns, len(users), ITEM_KINDS)
        self.item_kind_counts = _kind_counts(columns, rows, len(items), USER_KINDS)
        self.user_counts, self.item_counts = (
            np.diff(matrix.offsets),
            self.item_kind_counts.sum(axis=1),
        )

        random = np.random.default_rng(0)
        self.p, self.q = (
            (level * random.uniform(0.8, 1.2, (kinds, rule.factors))).astype(np.float32)
            for kinds in (USER_KINDS, ITEM_KINDS)
        )
        self.q[UNRATED_KIND] *= 0.3
        self.user_biases = np.linspace(0, 0.1, USER_KINDS)
        self.item_biases = np.linspace(0.1, 0, ITEM_KINDS)
        self.scores = np.einsum("uk,ik->ui", self.p, self.q) + np.add.outer(
            self.user_biases, self.item_biases
        )

        tuning = replace(Tuning.default(rule), block_ratings=1)  # so that every worker is used
        self.kernels = CudaFactorKernels(gpu, self.rule, tuning)
        layout = Layout(
            users.astype(np.uint32),
            items.astype(np.uint32),
            self.item_counts,
            part_starts=offsets_of(np.array([len(items)])),
            draw_weights=self.is_drawn.astype(np.int64) if rule.is_ranking else None,
        )
        self.block = partial(
            self.kernels.block, gpu.load(matrix), layout, shift=0.0, scale=1.0, key=1
        )
        self.blocked, self.is_first_kind = self.block(), columns % ITEM_KINDS == 0

    def check_random_start(self) -> None:
        keys, factors = mix(np.arange(100, dtype=np.uint64)), self.rule.factors
        rows = self.gpu.zeros((len(keys), self.kernels.width))
        self.kernels.randomise(rows, self.gpu.to_device(keys), 0.0, 1.0)
        words = mix(keys[:, None] + np.arange(factors, dtype=np.uint64) * GOLDEN)
        expect("random factors", self.gpu.to_host(rows)[:, :factors], (words >> 40) / 2**24)

    def check_scores(self) -> None:
        users = np.arange(len(self.user_kinds), dtype=np.uint32)
        items = users % len(self.item_kinds)
        got = self.kernels.scores(*self._start(), *map(self.gpu.to_device, (users, items)))
        known = self.scores[self.user_kinds, self.item_kinds[items]]
        expect("scores", self.gpu.to_host(got), known, relative=1e-4)

    def check_no_update_is_lost(self) -> None:
        """With a constant slope, each row counts its updates. A stale row or a race drops some."""
        decay, far_below = 2.0**-10, -1000.0
        bias_rate = 0.0 if self.rule.is_ranking else 2.0**-13  # no intercept fixes its slope
        step = STILL._replace(
            bias_rate=bias_rate, user_decay=Decay(decay, 0, 0), intercept=far_below, key=2
        )
        users, items = self._start()
        self.blocked.train(users, items, 0, step)
        updates = self.user_counts * (2 if self.rule.is_ranking else 1)
        known = self.p[self.user_kinds] * ((1 - decay) ** updates[:, None]).astype(np.float32)
        light = slice(HEAVY_USERS, None)  # a heavy user's row has all but vanished
        expect("decayed user factors", self._factors(users)[light], known[light], decay / 4)
        if self.rule.is_ranking:
            return
        steps = bias_rate * self._slopes_and_losses(far_below)[0]
        for name, side, known in (
            ("user biases", users, self._summed(steps, self.user_biases, "user")),
            ("item biases", items, self._summed(steps, self.item_biases, "item")),
        ):
            got = self.gpu.to_host(side.terms)[:, BIAS]
            expect(name, got[light], known[light], absolute=steps.min() / 2)

    def check_gradient(self) -> None:
        """At so small a rate, the order of the updates hardly matters."""
        rate, (users, items) = 5e-5, self._start()
        step = STILL._replace(rate=rate, key=3)
        loss = self.blocked.train(users, items, 0, step)
        slopes, losses = self._slopes_and_losses(INTERCEPT)
        known_loss = np.sum(self.user_kind_counts * losses[self.user_kinds])
        expect("summed losses", loss, known_loss, relative=0.05)

        user_pulls = rate * self.user_kind_counts * slopes[self.user_kinds]
        item_pulls = rate * self.item_kind_counts * slopes.T[self.item_kinds]
        directions, user_updates = self.q, self.user_counts[:, None]
        if self.rule.is_ranking:
            directions, user_updates = self.q - self.q[UNRATED_KIND], 2 * user_updates
        user_moves = np.einsum("ri,ik->rk", np.float32(user_pulls), directions)
        item_moves = np.einsum("ru,uk->rk", np.float32(item_pulls), self.p)
        got_users = self._factors(users) - self.p[self.user_kinds]
        got_items = self._factors(items) - self.q[self.item_kinds]

        def compare(what: str, got: np.ndarray, moves: np.ndarray, updates: np.ndarray) -> None:
            rounding = (updates + 1) * self.blocked.unit
            expect(what, got + np.float32(updates * rate * self.rule.l1), moves, 0.05, rounding)

        light, rated = slice(HEAVY_USERS, None), ~self.is_drawn  # a heavy user moves too far
        compare("user steps", got_users[light], user_moves[light], user_updates[light])
        compare("item steps", got_items[rated], item_moves[rated], self.item_counts[rated, None])
        if self.rule.is_ranking:  # which negative is drawn is random, but not their sum
            total = got_items[self.is_drawn].sum(axis=0)
            compare("negatives' steps", total, -item_moves.sum(axis=0), self.item_counts.sum())
        else:
            expect("unrated items' steps", got_items[self.is_drawn], 0, absolute=self.blocked.unit)

    def check_skipping(self) -> None:
        step = STILL._replace(key=4)
        loss = self.block(skipped=self.is_first_kind).train(*self._start(), 0, step)
        losses = self.user_kind_counts * self._slopes_and_losses(INTERCEPT)[1][self.user_kinds]
        expect("losses without a slice", loss, losses[:, 1:].sum(), relative=0.05)

    def _start(self) -> tuple[Embeddings, Embeddings]:
        def side(factors: np.ndarray, biases: np.ndarray, kinds: np.ndarray) -> Embeddings:
            padded = np.pad(factors, ((0, 0), (0, self.kernels.width - self.rule.factors)))
            terms = np.column_stack([biases, np.ones(len(biases))]).astype(np.float32)
            return Embeddings(self.gpu.to_device(padded[kinds]), self.gpu.to_device(terms[kinds]))

        return (
            side(self.p, self.user_biases, self.user_kinds),
            side(self.q, self.item_biases, self.item_kinds),
        )

    def _factors(self, side: Embeddings) -> np.ndarray:
        return self.gpu.to_host(side.factors)[:, : self.rule.factors]

    def _slopes_and_losses(self, intercept: float) -> tuple[np.ndarray, np.ndarray]:
        """Both [user kinds, item kinds]."""
        if self.rule.is_ranking:
            odds = NEGATIVES * np.exp(self.scores[:, [UNRATED_KIND]] - self.scores)
            return odds / (1 + odds), np.log1p(odds)
        return np.vectorize(SLOPES[self.rule.loss], "dd")(self.scores + intercept, VALUES)

    def _summed(self, steps: np.ndarray, starts: np.ndarray, side: str) -> np.ndarray:
        """Each row's start, plus one of `steps` for each of its ratings."""
        if side == "user":
            return starts[self.user_kinds] + (self.user_kind_counts * steps[self.user_kinds]).sum(1)
        return starts[self.item_kinds] + (self.item_kind_counts * steps.T[self.item_kinds]).sum(1)


def _kind_counts(rows: np.ndarray, others: np.ndarray, row_count: int, kinds: int) -> np.ndarray:
    """[rows, kinds]: how many ratings each row shares with each kind of the other side."""
    cells = rows * kinds + others % kinds
    return np.bincount(cells, minlength=row_count * kinds).reshape(row_count, kinds)
