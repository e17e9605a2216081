"""FPSGD's epoch: item parts go round the ring of ranks while the back end trains on each."""

import math

import numpy as np

from gpucf.algorithms.driver import State, Step
from gpucf.algorithms.fpsgd.settings import Settings
from gpucf.algorithms.job import Job
from gpucf.algorithms.objectives import draw_weights, link, starting_biases
from gpucf.backends.fpsgd_protocol import BIAS, SHARE, Layout, Side
from gpucf.comm.protocol import Pending
from gpucf.data.arrays import inverse_permutation
from gpucf.data.matrix import balanced_cuts, offsets_of
from gpucf.data.partitions import parts_per_rank, ring_steps
from gpucf.jit.hashing import mix

START_SPREAD = 0.01  # small, so that the strongest patterns are learnt first
STRIPE_EPOCHS = 4  # for which the ranking loss keeps one division of the items
DIVERGED = 4  # times the loss that learning nothing would have
ITEM_ORDER, USER_ORDER, START, EPOCH = range(4)  # purposes of random streams


class FactorTrainer:
    def __init__(self, job: Job, settings: Settings) -> None:
        self.job, self.settings, self.warm_up = job, settings, settings.warm_up
        self._kernels = job.backend.factor_kernels(settings.rule)
        self._require_memory()
        data = job.data
        self._user_order = _shuffled(len(data.user_counts), job.random(USER_ORDER))
        self._user_positions = job.backend.to_device(inverse_permutation(self._user_order))
        self._arrange(era=0)
        user_key, item_key = job.random(START).integers(2**63, size=2, dtype=np.uint64)
        users = mix(data.ratings.users.hashes() ^ user_key), data.user_counts, data.baseline.users
        items = mix(data.ratings.items.hashes() ^ item_key), data.item_counts, data.baseline.items
        self.users = self._start(1, *(array[self._user_order] for array in users))
        self.items = self._start(-1, *(array[self._layout.item_order] for array in items))
        self._items_are_current = True

    def _arrange(self, era: int) -> None:
        """Shuffle and block. Ids often come sorted by age, which would make stripes unalike."""
        job, units = self.job, self.settings.units
        order = _shuffled(len(job.data.item_counts), job.random(ITEM_ORDER, era))
        self._era = era
        counts = job.data.item_counts[order]
        parts = balanced_cuts(offsets_of(counts), job.comm.size * parts_per_rank(job.comm.size))
        weights = draw_weights(counts, self.settings.biases) if self.settings.ranking else None
        self._layout = Layout(self._user_order, order, counts, parts, weights)
        self._item_positions = job.backend.to_device(inverse_permutation(order))
        kept = {} if job.cache is None or self.settings.ranking else job.cache
        key = self.settings.rule, units
        if key not in kept:
            kept[key] = self._kernels.block(
                job.data.matrix, self._layout, units.shift, units.scale, job.seed
            )
        self._blocks = kept[key]

    def _redraw_stripes(self, era: int) -> None:
        """Negatives come from a click's own stripe, so over time items must change company."""
        self._collect_items()
        old_positions = self._item_positions
        del self._blocks
        self._arrange(era)
        moves = old_positions.take(self.job.backend.to_device(self._layout.item_order))
        for array in self.items:
            array[...] = array.take(moves, axis=0)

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

    def _start(self, sign: int, keys: np.ndarray, counts: np.ndarray, biases: np.ndarray) -> Side:
        """`keys` come from raw ids, so that the start does not depend on the number of ranks.

        To carry a negative mean, the two sides start with opposite `sign`s.
        """
        backend, settings, units = self.job.backend, self.settings, self.settings.units
        terms = np.zeros((len(keys), 2), np.float32)
        terms[:, SHARE] = 1 / np.maximum(counts, 1)
        if settings.biases:
            terms[:, BIAS] = starting_biases(settings.rule.loss, biases, units)
        level = settings.carries_mean * (self.job.data.mean - units.shift) / units.scale
        centre = math.sqrt(abs(level) / settings.rule.factors) * (sign if level < 0 else 1)
        low, high = centre - START_SPREAD, centre + START_SPREAD
        if settings.rule.non_negative:
            low, high = 0.0, 2 * max(centre, START_SPREAD)
        factors = backend.zeros((len(keys), self._kernels.width))
        self._kernels.randomise(factors, backend.to_device(keys), low, high)
        return Side(factors, backend.to_device(terms))

    def run_epoch(self, epoch: int) -> Step:
        comm = self.job.comm
        if self.settings.ranking and (era := (epoch - 1) // STRIPE_EPOCHS) != self._era:
            self._redraw_stripes(era)
        pace = self.settings.pace(epoch, self.job.data.baseline)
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

    def _report(self, loss: float) -> Step:
        data, units = self.job.data, self.settings.units
        idle_loss = 1 + (data.deviation**2 + (data.mean - units.shift) ** 2) / units.scale**2 / 2
        if not loss <= DIVERGED * (2 if self.settings.ranking else idle_loss):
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
        positions = self._user_positions.take(user_rows), self._item_positions.take(item_rows)
        scores = self._kernels.scores(self.users, self.items, *positions)
        scores = units.shift + units.scale * (scores + units.intercept)
        return link(self.settings.rule.loss, scores, self.job.data.span, self.job.backend.xp)

    def _sides(self) -> list[tuple[str, Side, np.ndarray]]:
        return [
            ("user", self.users, self._user_positions),
            ("item", self.items, self._item_positions),
        ]

    def state(self) -> State:
        self._collect_items()
        state = State({}, {})
        for (name, side, positions), arrays in zip(self._sides(), state, strict=True):
            arrays[f"{name}_factors"] = side.factors[:, : self.settings.rule.factors][positions]
            arrays[f"{name}_biases"] = side.terms[:, BIAS][positions]
        return state

    def restore(self, state: State) -> None:
        for (name, side, positions), arrays in zip(self._sides(), state, strict=True):
            side.factors[:, : self.settings.rule.factors][positions] = arrays[f"{name}_factors"]
            side.terms[:, BIAS][positions] = arrays[f"{name}_biases"]
        self._items_are_current = True


def _wait(handles: list[Pending[None]]) -> None:
    for handle in handles:
        handle.wait()


def _shuffled(count: int, random: np.random.Generator) -> np.ndarray:
    return random.permutation(count).astype(np.uint32)
