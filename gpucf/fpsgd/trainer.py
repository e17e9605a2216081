"""FPSGD's epoch: item parts go round the ring of ranks while the back end trains on each."""

import math

import numpy as np

from gpucf.comm.protocol import Pending
from gpucf.data.arrays import inverse_permutation
from gpucf.data.matrix import balanced_cuts, offsets_of
from gpucf.device.cuda.backend import CudaBackend
from gpucf.device.protocol import Backend
from gpucf.evaluation.evaluator import Lister
from gpucf.fpsgd.cpu.passes import CpuFactorKernels
from gpucf.fpsgd.cuda.passes import CudaFactorKernels
from gpucf.fpsgd.kernels import BIAS, SHARE, Embeddings, FactorKernels, Layout, UpdateRule
from gpucf.fpsgd.parameters import Factors
from gpucf.fpsgd.ring import parts_per_rank, ring_steps
from gpucf.fpsgd.settings import Settings
from gpucf.jit.hashing import mix
from gpucf.serving.top import make_ranker
from gpucf.trained.profile import SIDES
from gpucf.trained.seen import ItemLists
from gpucf.training.driver import State, Step
from gpucf.training.job import Job

START_SPREAD = 0.01  # small, so that the strongest patterns are learnt first
DIVERGED = 4  # times the loss that learning nothing would have
ITEM_ORDER, USER_ORDER, START, EPOCH = range(4)  # purposes of random streams


def make_kernels(backend: Backend, rule: UpdateRule) -> FactorKernels:
    if isinstance(backend, CudaBackend):
        return CudaFactorKernels(backend, rule)
    return CpuFactorKernels(rule, backend.threads, backend.layout_threads)


class FactorTrainer:
    def __init__(self, job: Job, settings: Settings) -> None:
        self.job, self.settings, self.warm_up = job, settings, settings.warm_up
        self._kernels = make_kernels(job.backend, settings.rule)
        self._require_memory()
        data = job.data
        self._user_order = _shuffled(len(data.user_counts), job.random(USER_ORDER))
        self._user_positions = job.backend.to_device(inverse_permutation(self._user_order))
        self._arrange(shuffle=0)
        user_key, item_key = job.random(START).integers(2**63, size=2, dtype=np.uint64)
        users = mix(data.users.hashes() ^ user_key), data.user_counts, data.baseline.users
        items = mix(data.items.hashes() ^ item_key), data.item_counts, data.baseline.items
        self.users = self._start(1, *(array[self._user_order] for array in users))
        self.items = self._start(-1, *(array[self._layout.item_order] for array in items))
        self._items_are_current = True

    def _arrange(self, shuffle: int) -> None:
        """Shuffle and block. Ids often come sorted by age, which would make stripes unalike."""
        job, units = self.job, self.settings.units
        order = _shuffled(len(job.data.item_counts), job.random(ITEM_ORDER, shuffle))
        self._shuffle = shuffle
        counts = job.data.item_counts[order]
        parts = balanced_cuts(offsets_of(counts), job.comm.size * parts_per_rank(job.comm.size))
        weights = self.settings.loss.draw_weights(counts, self.settings.biases)
        self._layout = Layout(self._user_order, order, counts, parts, weights)
        self._item_positions = job.backend.to_device(inverse_permutation(order))
        kept = {} if job.cache is None or self.settings.loss.shuffle_epochs else job.cache
        key = self.settings.rule, units
        if key not in kept:
            kept[key] = self._kernels.block(
                job.data.matrix, self._layout, units.shift, units.scale, job.seed
            )
        self._blocks = kept[key]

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
        copies = 3 if self.job.validation else 2  # the working one, and the driver's
        self.job.backend.require_memory(
            self._kernels.blocked_bytes(len(matrix), matrix.user_count)
            + rows * (4 * self._kernels.width * copies + 48),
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
        low, high = centre - START_SPREAD, centre + START_SPREAD
        if settings.rule.non_negative:
            low, high = 0.0, 2 * max(centre, START_SPREAD)
        factors = backend.zeros((len(keys), self._kernels.width))
        self._kernels.randomise(factors, backend.to_device(keys), low, high)
        return Embeddings(factors, backend.to_device(terms))

    def run_epoch(self, epoch: int) -> Step:
        comm, period = self.job.comm, self.settings.loss.shuffle_epochs
        if period and (shuffle := (epoch - 1) // period) != self._shuffle:
            self._redraw_stripes(shuffle)
        step_sizes = self.settings.step_sizes(epoch, self.job.data.baseline)
        loss = 0.0
        travelling: list[list[Pending[None]]] = []
        for part, arriving in ring_steps(comm.rank, comm.size):
            if len(travelling) == parts_per_rank(comm.size):
                _wait(travelling.pop(0))
            key = int(self.job.random(EPOCH, epoch, comm.rank, part).integers(2**63))
            loss += self._blocks.train(self.users, self.items, part, step_sizes._replace(key=key))
            shifts = zip(self._part(part), self._part(arriving), strict=True)
            travelling.append([comm.ring_shift(send, receive) for send, receive in shifts])
        for handles in travelling:
            _wait(handles)
        self._items_are_current = False
        return self._report(self.job.total(loss)[0] / self.job.data.count)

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

    def _sides(self) -> list[tuple[str, Embeddings, np.ndarray]]:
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
