"""FPSGD's epoch: item parts go round the ring of ranks while the back end trains on each."""

import math

import numpy as np

from gpucf.comm.protocol import Pending
from gpucf.data.arrays import inverse_permutation
from gpucf.data.matrix import RatingMatrix, balanced_cuts, offsets_of
from gpucf.device.cpu.backend import CpuBackend
from gpucf.device.cpu.halves import converted
from gpucf.device.cuda.backend import CudaBackend
from gpucf.device.protocol import Backend
from gpucf.evaluation.evaluator import Lister
from gpucf.fpsgd.cpu.passes import CpuFactorKernels
from gpucf.fpsgd.cuda.passes import CudaFactorKernels
from gpucf.fpsgd.kernels import (
    BIAS,
    SHARE,
    BlockedRatings,
    Decay,
    Embeddings,
    FactorKernels,
    Layout,
    StepSizes,
    UpdateRule,
)
from gpucf.fpsgd.parameters import Factors
from gpucf.fpsgd.precision import factor_type
from gpucf.fpsgd.priors import Choices, Priors
from gpucf.fpsgd.ring import parts_per_rank, ring_steps
from gpucf.fpsgd.settings import Pace, Settings, noise_share
from gpucf.fpsgd.steering import Slice, Steering
from gpucf.jit.hashing import mix
from gpucf.serving.top import make_ranker
from gpucf.trained.profile import SIDES, Side
from gpucf.trained.seen import ItemLists
from gpucf.training.driver import State, Step
from gpucf.training.job import Job

START_SPREAD = 0.025  # small, so that the strongest patterns are learnt first
LEAST_WARM_UP = 20  # epochs; factors that start near 0 take a while to show any gain
DIVERGED = 4  # times the loss that learning nothing would have
ITEM_ORDER, USER_ORDER, START, EPOCH = range(4)  # purposes of random streams


def make_kernels(backend: Backend, rule: UpdateRule) -> FactorKernels:
    if isinstance(backend, CudaBackend):
        return CudaFactorKernels(backend, rule)
    assert isinstance(backend, CpuBackend)
    return CpuFactorKernels(rule, backend)


class FactorTrainer:
    def __init__(self, job: Job, settings: Settings, choices: Choices = None) -> None:
        """Collective. The rows' priors are made from `choices`."""
        self.job, self.settings, self._pace = job, settings, settings.first
        # A steered penalty, or a noisy ranking, scores best only once the rate is low.
        is_plain = not (settings.steers_level or settings.rule.is_ranking)
        self.warm_up = (
            LEAST_WARM_UP if is_plain else max(settings.first.epochs * 3 // 4, LEAST_WARM_UP)
        )
        self._kernels = make_kernels(job.backend, settings.rule)
        self._dtype = np.dtype(factor_type(job, self._kernels.width))
        self._require_memory()
        data, aside = job.data, Slice.of(job, settings)
        self._user_order = _shuffled(len(data.user_counts), job.random(USER_ORDER))
        self._user_positions = job.backend.to_device(inverse_permutation(self._user_order))
        self._arrange(0, aside)
        self._steering = Steering.of(job, settings, aside)
        self._bias_shifts = aside.bias_shifts(job) if aside and settings.biases else None
        del aside  # a flag for each rating
        orders = self._user_order, self._layout.item_order[self._own_items]
        self._priors = Priors.of(job, settings, orders, choices)
        user_key, item_key = job.random(START).integers(2**63, size=2, dtype=np.uint64)
        users = mix(data.users.hashes() ^ user_key), data.user_counts, data.baseline.users
        items = mix(data.items.hashes() ^ item_key), data.item_counts, data.baseline.items
        self.users = self._start(1, *(array[self._user_order] for array in users))
        self.items = self._start(-1, *(array[self._layout.item_order] for array in items))
        self._items_are_current = True

    def _arrange(self, shuffle: int, aside: Slice | None = None) -> None:
        """Shuffle and block. Ids often come sorted by age, which would make stripes unalike."""
        job, units = self.job, self.settings.units
        order = _shuffled(len(job.data.item_counts), job.random(ITEM_ORDER, shuffle))
        self._shuffle = shuffle
        counts = job.data.item_counts[order]
        parts = balanced_cuts(offsets_of(counts), job.comm.size * parts_per_rank(job.comm.size))
        weights = self.settings.loss.draw_weights(counts, self.settings.biases)
        self._layout = Layout(self._user_order, order, counts, parts, weights)
        self._item_positions = job.backend.to_device(inverse_permutation(order))

        def block(matrix: RatingMatrix, skipped: np.ndarray | None = None) -> BlockedRatings:
            return self._kernels.block(
                matrix, self._layout, units.shift, units.scale, job.seed, skipped
            )

        kept = {} if job.cache is None or self.settings.loss.shuffle_epochs else job.cache
        key = self.settings.rule, units
        if key not in kept:
            kept[key] = [block(job.data.matrix, aside.flags if aside else None)]
            kept[key] += [block(job.backend.load(aside.matrix))] if aside else []
        self._blocks: list[BlockedRatings] = kept[key]  # the slice's come second
        self._slice_count = job.total(len(aside.matrix))[0] if aside else 0

    def _redraw_stripes(self, shuffle: int) -> None:
        self._collect_items()
        old_positions = self._item_positions
        del self._blocks
        self._arrange(shuffle)
        moves = old_positions.take(self.job.backend.to_device(self._layout.item_order))
        for array in self.items:
            array[...] = array.take(moves, axis=0)

    def _require_memory(self) -> None:
        matrix = self.job.data.matrix
        rows = matrix.user_count + matrix.item_count
        blocked = self._kernels.blocked_bytes(len(matrix), matrix.user_count)
        working, copy = (rows * self._kernels.width * size for size in (self._dtype.itemsize, 4))
        # The blocks are freed before the last copy is made, but not before earlier ones.
        has_copies = self.job.validation or self.job.driver.checkpoints
        # A regression on a table holds a few arrays with a row for each id, and for each feature.
        regressed = sum(
            3 * len(self.job.data.ids(side)) + 5 * table.matrix.item_count
            for side, table in self.job.features.items()
        )
        self.job.backend.require_memory(
            (blocked + copy if has_copies else max(blocked, copy))
            + working
            + 4 * self._kernels.width * regressed
            + 48 * rows,
            f"Training {self.settings.rule.factors} factors for {rows:,} users and items",
            "Use fewer factors (--factors), or more ranks.",
        )

    def _start(
        self, sign: int, keys: np.ndarray, counts: np.ndarray, biases: np.ndarray
    ) -> Embeddings:
        """`keys` come from raw ids, so that the start does not depend on the number of ranks.

        To carry a negative mean, the two sides start with opposite `sign`s.
        """
        backend, settings, units = self.job.backend, self.settings, self.settings.units
        terms = np.zeros((len(keys), 2), np.float32)
        terms[:, SHARE] = 1 / np.maximum(counts, 1)
        if settings.biases:
            terms[:, BIAS] = settings.loss.starting_biases(biases, units)
        level = (self.job.data.mean - units.shift) / units.scale if settings.carries_mean else 0.0
        centre = math.sqrt(abs(level) / settings.rule.factors) * (sign if level < 0 else 1)
        spread = START_SPREAD
        if settings.rule.non_negative:
            centre = spread = max(centre, START_SPREAD)
        if settings.carries_mean:
            spread *= noise_share(self.job, units)
        low, high = centre - spread, centre + spread
        floats = self._kernels.width * self._dtype.itemsize // 4
        factors = backend.zeros((len(keys), floats)).view(self._dtype)
        self._kernels.randomise(factors, backend.to_device(keys), low, high)
        return Embeddings(factors, backend.to_device(terms))

    def run_epoch(self, epoch: int) -> Step:
        job, settings, pace = self.job, self.settings, self._pace
        period = settings.loss.shuffle_epochs
        if period and (shuffle := (epoch - 1) // period) != self._shuffle:
            self._redraw_stripes(shuffle)
        if epoch in (1, pace.epochs // 2 + 1):
            self._shift_biases(-1 if epoch == 1 else 1)
        step_sizes = settings.step_sizes(epoch, pace, job.data.baseline)
        if self._priors:
            step_sizes = self._priors.pull(self._own_rows(), step_sizes)
        is_steering = epoch <= pace.epochs // 2
        loss = self._pass(epoch, self._blocks[:1] if is_steering else self._blocks, step_sizes)
        count = job.data.count - (self._slice_count if is_steering else 0)
        step = self._report(job.total(loss)[0] / count)
        if self._steering and is_steering and not step.diverged:
            self._pace = self._steering.next_pace(
                pace, epoch, self._scores_and_products, is_eased=bool(self._priors)
            )
        if is_last := epoch >= self._pace.epochs:
            self._blocks = []  # to make room for the copy of the factors
        return step._replace(converged=is_last)

    def _shift_biases(self, sign: int) -> None:
        """Take the slice out of the biases, or put it back. SGD is slow at both for rare ids."""
        if self._bias_shifts is None:
            return
        loss, units, baseline = self.settings.loss, self.settings.units, self.job.data.baseline
        for (side, rows, positions), shifts in zip(self._sides(), self._bias_shifts, strict=True):
            with_slice, without = (
                loss.starting_biases(baseline.of(side) - taken, units) for taken in (0, shifts)
            )
            change = (sign * (with_slice - without)).astype(np.float32)
            rows.terms[:, BIAS][positions] += self.job.backend.to_device(change)

    def _pass(self, epoch: int, blocks: list[BlockedRatings], step_sizes: StepSizes) -> float:
        """This rank's summed loss."""
        comm, loss = self.job.comm, 0.0
        step_sizes = step_sizes._replace(
            user_decay=_bounded(step_sizes.user_decay), item_decay=_bounded(step_sizes.item_decay)
        )
        travelling: list[list[Pending[None]]] = []
        for part, arriving in ring_steps(comm.rank, comm.size):
            if len(travelling) == parts_per_rank(comm.size):
                _wait(travelling.pop(0))
            key = int(self.job.random(EPOCH, epoch, comm.rank, part).integers(2**63))
            for ratings in blocks:
                loss += ratings.train(self.users, self.items, part, step_sizes._replace(key=key))
            shifts = zip(self._part(part), self._part(arriving), strict=True)
            travelling.append([comm.ring_shift(send, receive) for send, receive in shifts])
        for handles in travelling:
            _wait(handles)
        self._items_are_current = False
        return loss

    def _report(self, loss: float) -> Step:
        data, units = self.job.data, self.settings.units
        if not loss <= DIVERGED * self.settings.loss.idle_loss(data, units):
            return Step({}, diverged=True)
        if self.settings.rule.loss == "squared":
            return Step({"rmse": math.sqrt(2 * loss) * units.scale})
        return Step({"loss": loss})

    def _part(self, part: int, count: int = 1) -> Embeddings:
        first, last = self._layout.part_starts[[part, part + count]].tolist()
        return Embeddings(*(array[first:last] for array in self.items))

    @property
    def _own_items(self) -> slice:
        """The positions of the parts whose latest copy this rank holds between epochs."""
        comm, own = self.job.comm, parts_per_rank(self.job.comm.size)
        return slice(*self._layout.part_starts[[own * comm.rank, own * (comm.rank + 1)]].tolist())

    def _own_rows(self) -> list[Embeddings]:
        return [self.users, Embeddings(*(array[self._own_items] for array in self.items))]

    def _collect_items(self) -> None:
        """After an epoch, the latest copy of each part is with the rank that owns it."""
        comm = self.job.comm
        if self._items_are_current:
            return
        own = parts_per_rank(comm.size)
        gathered = [comm.allgather(array) for array in self._own_rows()[1]]
        for index, pieces in enumerate(gathered):
            for rank, piece in enumerate(pieces.wait()):
                if rank != comm.rank:
                    self._part(own * rank, own)[index][...] = piece
        self._items_are_current = True

    def _scores(self, user_rows: np.ndarray, item_rows: np.ndarray) -> np.ndarray:
        """In the kernel's units."""
        self._collect_items()
        positions = self._user_positions.take(user_rows), self._item_positions.take(item_rows)
        scores = self._kernels.scores(self.users, self.items, *positions)
        return scores + np.float32(self.settings.units.intercept)

    def _scores_and_products(self, *rows: np.ndarray) -> list[np.ndarray]:
        """The second is less all that acts as a bias."""
        scores = self._scores(*rows)
        users, items = self._user_positions.take(rows[0]), self._item_positions.take(rows[1])
        biases = self.users.terms[:, BIAS][users] + self.items.terms[:, BIAS][items]
        if self._priors and self.settings.carries_mean:
            mean = self.job.backend.to_device(self._priors.mean_direction(self._own_rows()))
            biases = (self.users.factors[users] @ mean) * (self.items.factors[items] @ mean)
        return [scores, scores - biases]

    def predict(self, user_rows: np.ndarray, item_rows: np.ndarray) -> np.ndarray:
        units = self.settings.units
        scores = units.shift + units.scale * self._scores(user_rows, item_rows)
        return self.settings.loss.link(scores, self.job.data.span, self.job.backend.xp)

    def lister(self) -> Lister:
        """Makes lists from the present factors."""
        backend, settings = self.job.backend, self.settings
        users, items = map(Factors.from_named, SIDES, self.state())
        popularity = settings.loss.popularity(self.job.data.item_counts, settings.biases)
        ranker = make_ranker(backend, items.factors, items.biases + backend.to_device(popularity))

        def top(rows: np.ndarray, n: int, allowed: np.ndarray, skipped: ItemLists) -> np.ndarray:
            vectors = users.factors.take(backend.to_device(rows), axis=0)
            return ranker.top(vectors, n, allowed, skipped)[0]

        return top

    def _sides(self) -> list[tuple[Side, Embeddings, np.ndarray]]:
        return [
            ("user", self.users, self._user_positions),
            ("item", self.items, self._item_positions),
        ]

    def state(self) -> State:
        self._collect_items()
        state = State({}, {})
        for (name, side, positions), arrays in zip(self._sides(), state, strict=True):
            arrays[f"{name}_factors"] = self._unshuffled(side.factors, positions)
            arrays[f"{name}_biases"] = side.terms[:, BIAS][positions]
        tables = {"pace": np.array(self._pace, np.float64)}
        if self._priors:
            tables |= self._priors.tables(self._own_rows())
        state.shared.update({name: self.job.backend.to_device(one) for name, one in tables.items()})
        return state

    def _unshuffled(self, factors: np.ndarray, positions: np.ndarray) -> np.ndarray:
        backend, width = self.job.backend, self.settings.rule.factors
        rows = backend.xp.empty((len(positions), width), np.float32)

        def copy(run: slice) -> None:
            rows[run] = converted(factors.take(positions[run], axis=0), np.float32)[:, :width]

        backend.in_pieces(copy, len(rows))
        return rows

    def restore(self, state: State) -> None:
        for (name, side, positions), arrays in zip(self._sides(), state, strict=True):
            side.factors[:, : self.settings.rule.factors][positions] = arrays[f"{name}_factors"]
            side.terms[:, BIAS][positions] = arrays[f"{name}_biases"]
        self._items_are_current = True
        if "pace" in state.shared:
            self._pace = Pace.of(self.job.backend.to_host(state.shared["pace"]))


def _bounded(decay: Decay) -> Decay:
    """A penalty may take all of a parameter in one step, but never more."""
    per_rating = min(decay.per_rating, 1)
    return Decay(per_rating, min(decay.per_row, 1 - per_rating), min(decay.bias, 1))


def _wait(handles: list[Pending[None]]) -> None:
    for handle in handles:
        handle.wait()


def _shuffled(count: int, random: np.random.Generator) -> np.ndarray:
    return random.permutation(count).astype(np.uint32)
