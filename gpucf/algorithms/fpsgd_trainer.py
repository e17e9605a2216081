"""FPSGD's epoch: item parts go round the ring of ranks while the back end trains on each."""

import math
from dataclasses import dataclass

import numpy as np

from gpucf.algorithms.driver import State, Step
from gpucf.algorithms.job import Job
from gpucf.algorithms.objectives import OBJECTIVES, Units, link
from gpucf.backends.fpsgd_protocol import BIAS, SHARE, Decay, Layout, Pace, Side, UpdateRule
from gpucf.comm.protocol import Pending
from gpucf.data.ids import IdMap
from gpucf.data.matrix import balanced_cuts, offsets_of
from gpucf.data.partitions import parts_per_rank, ring_steps
from gpucf.jit.hashing import mix

START_SPREAD = 0.01  # small, so that the strongest patterns are learnt first
BIAS_PACE = 0.3  # the biases start almost right, so they move more slowly than the factors
BIAS_SHRINKAGE = 1.5  # times the baseline's: the factors take over part of the biases' work
LEAST_RATE = 0.02  # of the first; later epochs must still learn
DIVERGED = 4  # times the loss that learning nothing would have
ITEM_ORDER, USER_ORDER, START, EPOCH = range(4)  # purposes of random streams


@dataclass(frozen=True)
class Settings:
    """FPSGD's options, with every default settled."""

    rule: UpdateRule
    biases: bool
    rate: float
    user_penalty: float
    item_penalty: float
    units: Units


class FactorTrainer:
    warm_up = 20

    def __init__(self, job: Job, settings: Settings) -> None:
        self.job, self.settings = job, settings
        backend, data, units = job.backend, job.data, settings.units
        self._kernels = backend.factor_kernels(settings.rule)
        self._require_memory()
        layout = self._layout = _shuffled_layout(job)
        self._positions = [
            backend.to_device(_inverse(order)) for order in (layout.user_order, layout.item_order)
        ]
        self._blocks = self._kernels.block(data.matrix, layout, units.shift, units.scale, job.seed)
        keys = job.random(START).integers(2**63, size=2, dtype=np.uint64)
        ratings, baseline = data.ratings, data.baseline
        self.users = self._start(
            ratings.users, layout.user_order, data.user_counts, baseline.users, keys[0]
        )
        self.items = self._start(
            ratings.items, layout.item_order, data.item_counts, baseline.items, keys[1]
        )
        self._items_are_current = True

    def _require_memory(self) -> None:
        matrix = self.job.data.matrix
        rows = matrix.user_count + matrix.item_count
        copies = 3 if self.job.validation else 2  # the working one, and the driver's
        self.job.backend.require_memory(
            self._kernels.blocked_bytes(len(matrix), matrix.user_count)
            + rows * (4 * self._kernels.width * copies + 48),
            f"Training {self.settings.rule.factors} factors for {rows:,} users and items",
            "Use fewer factors (--factors), or more ranks.",
        )

    def _start(
        self, ids: IdMap, order: np.ndarray, counts: np.ndarray, biases: np.ndarray, key: np.uint64
    ) -> Side:
        """Each row's start goes by its raw id, so it does not depend on the number of ranks."""
        backend, settings, units = self.job.backend, self.settings, self.settings.units
        terms = np.zeros((len(order), 2), np.float32)
        terms[:, SHARE] = 1 / np.maximum(counts[order], 1)
        if settings.biases:
            terms[:, BIAS] = biases[order] * (units.bias_gain / units.scale)
        level = 0.0 if settings.biases else (self.job.data.mean - units.shift) / units.scale
        # Without biases, the first scores must add up to the mean by themselves.
        centre = math.sqrt(max(level, 0) / settings.rule.factors)
        low, high = centre - START_SPREAD, centre + START_SPREAD
        if settings.rule.non_negative:
            low, high = 0.0, 2 * max(centre, START_SPREAD)
        factors = backend.zeros((len(order), self._kernels.width))
        keys = backend.to_device(mix(ids.hashes()[order] ^ key))
        self._kernels.randomise(factors, keys, low, high)
        return Side(factors, backend.to_device(terms))

    def run_epoch(self, epoch: int) -> Step:
        comm = self.job.comm
        pace = self._pace(epoch)
        loss = 0.0
        travelling: list[list[Pending[None]]] = []
        for part, arriving in ring_steps(comm.rank, comm.size):
            if len(travelling) == parts_per_rank(comm.size):
                _wait(travelling.pop(0))
            key = int(self.job.random(EPOCH, epoch, comm.rank, part).integers(2**63))
            loss += self._blocks.train(self.users, self.items, part, pace._replace(key=key))
            shifts = zip(self._part(part), self._part(arriving), strict=True)
            travelling.append([comm.ring_shift(send, receive) for send, receive in shifts])
        for handles in travelling:
            _wait(handles)
        self._items_are_current = False
        return self._report(self.job.total(loss)[0] / self.job.data.count)

    def _pace(self, epoch: int) -> Pace:
        settings, baseline = self.settings, self.job.data.baseline
        objective = OBJECTIVES[settings.rule.loss]
        rate = settings.rate * max(objective.decay ** (epoch - 1), LEAST_RATE)
        bias_rate = rate * BIAS_PACE * settings.biases

        def decay(penalty: float, shrinkage: float) -> Decay:
            # A penalty may take all of a parameter in one step, but never more.
            per_rating = min(rate * penalty, 1)
            per_row = min(per_rating * objective.prior * settings.biases, 1 - per_rating)
            return Decay(per_rating, per_row, min(bias_rate * BIAS_SHRINKAGE * shrinkage, 1))

        user_decay = decay(settings.user_penalty, baseline.user_shrinkage)
        item_decay = decay(settings.item_penalty, baseline.item_shrinkage)
        return Pace(rate, bias_rate, user_decay, item_decay, settings.units.intercept, key=0)

    def _report(self, loss: float) -> Step:
        data, units = self.job.data, self.settings.units
        idle_loss = 1 + (data.deviation**2 + (data.mean - units.shift) ** 2) / units.scale**2 / 2
        if not loss <= DIVERGED * idle_loss:
            return Step({}, diverged=True)
        if self.settings.rule.loss == "squared":
            return Step({"rmse": math.sqrt(2 * loss) * units.scale})
        return Step({"loss": loss})

    def _part(self, part: int, count: int = 1) -> Side:
        first, last = self._layout.part_starts[[part, part + count]].tolist()
        return Side(*(array[first:last] for array in self.items))

    def _collect_items(self) -> None:
        """After an epoch, the latest copy of each part is with the rank that owns it."""
        comm = self.job.comm
        if self._items_are_current:
            return
        own = parts_per_rank(comm.size)
        gathered = [comm.allgather(array) for array in self._part(own * comm.rank, own)]
        for index, pieces in enumerate(gathered):
            for rank, piece in enumerate(pieces.wait()):
                if rank != comm.rank:
                    self._part(own * rank, own)[index][...] = piece
        self._items_are_current = True

    def predict(self, user_rows: np.ndarray, item_rows: np.ndarray) -> np.ndarray:
        self._collect_items()
        units = self.settings.units
        user_positions, item_positions = self._positions
        scores = self._kernels.scores(
            self.users, self.items, user_positions.take(user_rows), item_positions.take(item_rows)
        )
        scores = units.shift + units.scale * (scores + units.intercept)
        return link(self.settings.rule.loss, scores, self.job.data.span, self.job.backend.xp)

    def state(self) -> State:
        self._collect_items()
        factors, parts = self.settings.rule.factors, []
        sides = zip(("user", "item"), (self.users, self.items), self._positions, strict=True)
        for name, side, positions in sides:
            parts.append({
                f"{name}_factors": side.factors[:, :factors][positions],
                f"{name}_biases": side.terms[:, BIAS][positions],
            })  # fmt: skip
        return State(*parts)

    def restore(self, state: State) -> None:
        sides = zip(("user", "item"), (self.users, self.items), self._positions, state, strict=True)
        for name, side, positions, arrays in sides:
            side.factors[:, : self.settings.rule.factors][positions] = arrays[f"{name}_factors"]
            side.terms[:, BIAS][positions] = arrays[f"{name}_biases"]
        self._items_are_current = True


def _wait(handles: list[Pending[None]]) -> None:
    for handle in handles:
        handle.wait()


def _inverse(order: np.ndarray) -> np.ndarray:
    positions = np.empty_like(order)
    positions[order] = np.arange(len(order), dtype=order.dtype)
    return positions


def _shuffled_layout(job: Job) -> Layout:
    """Ids often come sorted by age or popularity, which would make stripes unlike each other."""
    data = job.data
    user_order = job.random(USER_ORDER).permutation(len(data.user_counts)).astype(np.uint32)
    item_order = job.random(ITEM_ORDER).permutation(len(data.item_counts)).astype(np.uint32)
    counts = data.item_counts[item_order]
    parts = job.comm.size * parts_per_rank(job.comm.size)
    return Layout(user_order, item_order, counts, balanced_cuts(offsets_of(counts), parts))
