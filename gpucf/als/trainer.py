"""One sweep of weighted ALS, on any device and any number of ranks.

Users stay on their rank. Every rank holds all items, and they take the items' steps together.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from gpucf.als.cpu.passes import CpuAlsKernels
from gpucf.als.cuda.passes import CudaAlsKernels
from gpucf.als.cuda.self_check import als_check
from gpucf.als.kernels import AlsKernels, Problem, Solver, Workspace, make_workspace, padded_width
from gpucf.als.weights import SideWeights, weigh
from gpucf.comm.protocol import Pending
from gpucf.comm.streams import broadcast
from gpucf.device.cuda.backend import CudaBackend
from gpucf.device.cuda.self_check import verify
from gpucf.device.protocol import Backend
from gpucf.errors import DivergenceError
from gpucf.evaluation.evaluator import Lister
from gpucf.serving.top import make_ranker
from gpucf.trained.profile import SIDES, Side
from gpucf.trained.seen import ItemLists
from gpucf.training.driver import State, Step
from gpucf.training.job import Job

STEPS = 2  # of conjugate gradients, for a row in a sweep
TYPICAL_ROWS = 1024  # the sample that the preconditioner is taken from
PIECES = 4  # of the items; one is summed over the ranks while the next is computed
START = 0.35  # over the root of the factors: the range of an item's first values
LEAST_REGULARIZATION = 1e-7


def make_kernels(backend: Backend, width: int) -> AlsKernels:
    if isinstance(backend, CudaBackend):
        verify(backend, [als_check(width)])  # each width has kernels of its own
        return CudaAlsKernels(backend)
    return CpuAlsKernels(backend.threads, backend.zeros)


@dataclass(eq=False)
class SideState:
    """One side, on the device."""

    host: SideWeights
    solver: Solver
    vectors: np.ndarray  # times `scales`
    scales: np.ndarray
    masses: np.ndarray
    penalties: np.ndarray
    sample: np.ndarray  # rows, drawn by their mass
    shares: np.ndarray  # of all clicks, that each of those stands for


class AlsTrainer:
    warm_up = 0

    def __init__(
        self,
        job: Job,
        kernels: AlsKernels,
        solvers: tuple[Solver, Solver],
        confidences: np.ndarray,
        factors: int,
        unclicked_weight: float,
        regularization: Callable[[int], float],
    ) -> None:
        """Collective. `regularization` gives that of an epoch."""
        self._job, self._kernels, self._factors = job, kernels, factors
        self._regularization, self._width = regularization, padded_width(factors)
        self._table = job.backend.to_device(confidences)
        weights, self._unclicked = weigh(job, solvers, self._table, unclicked_weight)
        self._users, self._items = map(self._side, SIDES, weights, solvers)
        self._user_gram: np.ndarray | None = None  # as the last sweep left it
        self._item_gram = np.zeros(factors)  # its diagonal, which is then all of it
        self._space: Workspace | None = None
        self.users_are_stale = True  # so that the first sweep begins with them

    def _side(self, name: Side, host: SideWeights, solver: Solver) -> SideState:
        job, masses = self._job, host.masses
        total = float(masses.sum(dtype=np.float64))
        if name == "user":
            total = job.total(total)[0]
        chances = np.minimum(masses * (TYPICAL_ROWS / total), 1)
        sample = np.flatnonzero(job.data.ids(name).hashes() % (1 << 24) / (1 << 24) < chances)
        shares = (masses[sample] / chances[sample] / total).astype(np.float32)
        arrays = np.sqrt(host.weights), masses, host.penalties, sample, shares[:, None]
        vectors = job.backend.zeros((len(masses), self._width))
        return SideState(host, solver, vectors, *map(job.backend.to_device, arrays))

    def start_at_random(self, rows: np.ndarray) -> None:
        """For these items. The first sweep begins with the users."""
        host, factors, to_device = self._items.host, self._factors, self._job.backend.to_device
        values = self._job.random(factors).random((len(rows), factors), np.float32)
        values -= 0.5
        gains = np.where(host.masses[rows] > 0, np.sqrt(host.weights[rows]), 0)
        values *= (START / factors**0.5 * gains).astype(np.float32)[:, None]
        self._items.vectors[to_device(rows), :factors] = to_device(values)

    def run_epoch(self, epoch: int) -> Step:
        regularization = max(self._regularization(epoch), LEAST_REGULARIZATION)
        if epoch == 1 and self.users_are_stale:
            self._solve_users(regularization)
        if self._user_gram is None:
            self._user_gram = self._gram_of_users()
        problem = self._problem(self._items, self._users, self._user_gram, regularization)
        if self._job.comm.size == 1:
            self._items.solver.solve(problem, STEPS)
        else:
            self._solve_items_together(problem)
        self._solve_users(regularization)
        diverged = not np.isfinite(self._user_gram).all()
        return Step({"penalty": regularization}, diverged)

    def _solve_users(self, regularization: float) -> None:
        gram = self._kernels.gram(self._items.vectors)
        problem = self._problem(self._users, self._items, gram, regularization)
        self._item_gram = self._job.backend.to_host(problem.gram)[: self._factors]
        self._users.solver.solve(problem, STEPS)
        self._user_gram = self._gram_of_users()

    def _gram_of_users(self) -> np.ndarray:
        return self._job.comm.allreduce(self._kernels.gram(self._users.vectors)).wait()

    def _problem(
        self, own: SideState, other: SideState, gram: np.ndarray, regularization: float
    ) -> Problem:
        """Turns both sides so that `gram`, the other side's, becomes diagonal."""
        job, to_device = self._job, self._job.backend.to_device
        diagonal, rotation = self._diagonalised(gram)
        for side in own, other:
            self._kernels.rotate(side.vectors, rotation)
        typical = (other.vectors[other.sample] ** 2 * other.shares).sum(axis=0)
        if other is self._users:
            typical = job.comm.allreduce(typical).wait()
        return Problem(
            vectors=own.vectors,
            scales=own.scales,
            penalties=own.penalties * np.float32(regularization),
            masses=own.masses,
            others=other.vectors,
            other_scales=other.scales,
            gram=to_device(diagonal),
            typical=typical,
            confidences=self._table,
        )

    def _diagonalised(self, gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """By rank 0 alone, since other processors may choose other eigenvectors."""
        comm, factors, found = self._job.comm, self._factors, None
        if comm.rank == 0:
            if not np.isfinite(gram).all():
                raise DivergenceError("ALS overflowed. Raise regularization (--regularization).")
            values, vectors = np.linalg.eigh(gram[:factors, :factors])
            found = np.zeros((self._width + 1, self._width), np.float32)
            found[0, :factors] = self._unclicked * values[::-1].clip(0)
            found[1 : factors + 1, :factors] = vectors[:, ::-1]
        found = broadcast(found, comm)
        return found[0], found[1:]

    def _solve_items_together(self, problem: Problem) -> None:
        comm, count = self._job.comm, len(problem.vectors)
        if self._space is None:
            self._space = make_workspace(self._job.backend.zeros, count, self._width)
        cuts = np.unique(np.linspace(0, count, PIECES + 1).astype(int)).tolist()
        pending: dict[int, Pending[np.ndarray]] = {}
        for stage in range(STEPS + 2):
            for start, stop in pairwise(cuts):
                space = Workspace(*(array[start:stop] for array in self._space))
                if stage:
                    pending.pop(start).wait()
                self._items.solver.run_stage(problem, STEPS, stage, slice(start, stop), space)
                if stage <= STEPS:
                    pending[start] = comm.allreduce(
                        space.products if stage < STEPS else space.curvatures
                    )

    def state(self) -> State:
        assert self._user_gram is not None
        users, items = (
            {
                "vectors": self._unpadded(side.vectors),
                "scales": side.scales,
                "masses": side.masses,
                "clicks": self._job.backend.to_device(side.host.clicks),
            }
            for side in (self._users, self._items)
        )
        tables = {
            "rules": np.array([self._users.host.rule, self._items.host.rule]),
            "user_gram": self._unclicked * self._user_gram[: self._factors, : self._factors],
            "item_gram": self._item_gram,
        }
        on_device = self._job.backend.to_device
        return State(users, items | {name: on_device(table) for name, table in tables.items()})

    def _unpadded(self, vectors: np.ndarray) -> np.ndarray:
        copy = self._job.backend.xp.empty((len(vectors), self._factors), np.float32)

        def fill(run: slice) -> None:
            copy[run] = vectors[run, : self._factors]

        self._job.backend.in_pieces(fill, len(copy))
        return copy

    def restore(self, state: State) -> None:
        """The state may come from other weights than these."""
        for side, arrays in zip((self._users, self._items), state, strict=True):
            gains = side.scales / arrays["scales"] * (side.masses > 0)
            side.vectors[:, : self._factors] = arrays["vectors"]
            side.vectors *= gains[:, None]
        self._user_gram = None

    def lister(self, gains: np.ndarray | None = None) -> Lister:
        """The host's `gains` multiply each item's scores."""
        backend, users, items = self._job.backend, self._users, self._items
        biases = backend.zeros(items.scales.shape)
        scales = items.scales if gains is None else items.scales / backend.to_device(gains)
        ranker = make_ranker(backend, items.vectors / scales[:, None], biases)

        def top(rows: np.ndarray, n: int, allowed: np.ndarray, skipped: ItemLists) -> np.ndarray:
            rows = backend.to_device(rows)
            vectors = users.vectors.take(rows, axis=0) / users.scales.take(rows)[:, None]
            return ranker.top(vectors, n, allowed, skipped)[0]

        return top
