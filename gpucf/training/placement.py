"""Picks the communicator, and gives each rank its share of its host's cores and GPUs."""

import logging
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress

import numpy as np

from gpucf.comm import launch, nccl
from gpucf.comm.devices import StagedLink
from gpucf.comm.single import SingleCommunicator
from gpucf.comm.team import Team, gather_values
from gpucf.comm.threaded import ThreadedCommunicator
from gpucf.device.cpu.backend import CpuBackend
from gpucf.device.cuda import probe
from gpucf.device.cuda.backend import CudaBackend
from gpucf.device.cuda.planted import STATISTICS_CHECK
from gpucf.device.cuda.self_check import SelfCheck, verify
from gpucf.device.picking import note_fallback, open_gpu
from gpucf.device.protocol import Backend
from gpucf.errors import OptionError, SetupError
from gpucf.jit.vectors import LANES
from gpucf.options.running import RunOptions
from gpucf.training.host_share import share_host

log = logging.getLogger("gpucf")
WORTH_A_GPU = 500_000  # ratings for each thread: about what it trains on while CUDA starts
SelfChecks = Callable[[bool], list[SelfCheck]]  # as `Algorithm.self_checks`


def pick_communicator(options: RunOptions) -> Team:
    comm = options.comm
    if isinstance(comm, str):
        if comm == "none" or (comm == "auto" and not launch.may_have_company()):
            return SingleCommunicator()
        comm = launch.world()
    if hasattr(comm, "Split_type"):
        if comm.size == 1 and options.comm != "nccl":
            return SingleCommunicator()
        comm = launch.join(comm)
    if isinstance(comm, ThreadedCommunicator):
        comm.overlap = options.overlap
    return comm


class Placement:
    """A rank's threads and device. A GPU starts, compiles and is checked while files are read.

    Creating it is collective. `backend` is the CPU until `settle` has chosen.
    """

    def __init__(
        self, options: RunOptions, comm: Team, self_checks: SelfChecks, runs: int = 1
    ) -> None:
        """`runs` is how many times the job will train on its ratings."""
        self._options, self._comm, self._self_checks, self._runs = options, comm, self_checks, runs
        self.share = share_host(comm, options.threads)
        self.threads = options.threads or self.share.cores
        self.backend: Backend = CpuBackend(self.threads, max(gather_values(comm, LANES)))
        self._opening: Future[CudaBackend] | None = None

    def anticipate(self, ratings: float) -> None:
        """Start the GPU in the background, if about this many `ratings` in all would want it."""
        if self._wants_gpu(ratings, self.threads * self._comm.size):
            try:
                self._start(clicks=False)  # the likelier kind; `settle` makes up for a wrong guess
            except SetupError:
                if self._options.device != "auto":
                    raise

    def settle(self, values: np.ndarray) -> None:
        """Collective. All ranks take a GPU or none does. `values` are this rank's ratings."""
        comm = self._comm
        ratings, threads = map(
            sum, zip(*gather_values(comm, [len(values), self.threads]), strict=True)
        )
        wishes = gather_values(comm, self._wants_gpu(ratings, threads))
        if all(wishes):
            self.backend = self._agree_on_gpu(are_clicks(values, comm)) or self.backend
        elif self._options.device.startswith("cuda"):
            raise SetupError(
                f"Rank {wishes.index(False)} is to train on the CPU, and rank {comm.rank} on a "
                "GPU. Give them the same device (--device)."
            )
        elif self._options.device == "auto" and not any(wishes) and probe.has_driver():
            log.info("The CPU trains on %s ratings in the time that a GPU starts.", f"{ratings:,}")
        if isinstance(comm, ThreadedCommunicator):
            _link(self._options, comm, self.backend)

    def check(self, self_checks: SelfChecks, values: np.ndarray) -> None:
        """Collective. Checks the GPU for another algorithm than the one that it was settled for."""
        if self._opening and self.backend.name != "cpu":
            verify(self._opening.result(), self_checks(are_clicks(values, self._comm)))

    def close(self) -> None:
        """Leaves no thread behind, and no idle memory on the GPU."""
        if self._opening is not None:
            wait([self._opening])
            with suppress(Exception):  # a GPU that has failed is no reason to lose a model
                self._opening.result().release_memory()

    def _wants_gpu(self, ratings: float, threads: int) -> bool:
        if self._options.device != "auto":
            return self._options.device != "cpu"
        return self._options.comm == "nccl" or ratings * self._runs >= WORTH_A_GPU * threads

    def _start(self, clicks: bool) -> Future[CudaBackend]:
        if self._opening is None:
            probe.prepare_import()
            checks = [STATISTICS_CHECK, *self._self_checks(clicks)]
            pool = ThreadPoolExecutor(1, thread_name_prefix="gpucf-cuda")
            self._opening = pool.submit(open_gpu, self._options.device, checks, self.share.seat)
            pool.shutdown(wait=False)
        return self._opening

    def _agree_on_gpu(self, clicks: bool) -> CudaBackend | None:
        comm, failure = self._comm, None
        try:
            gpu = self._start(clicks).result()
            verify(gpu, self._self_checks(clicks))
        except SetupError as error:
            cause = f"On rank {comm.rank}: {error}" if comm.size > 1 else str(error)
            failure = cause, isinstance(error, probe.NoGpuError)
        failures = [one for one in gather_values(comm, failure) if one]
        if not failures:
            gpu.device.use()  # it is current only in the thread that opened it
            gpu.compile_seconds = 0.0  # the wait for it is what the job has paid
            return gpu
        if self._options.device != "auto":
            raise SetupError(failures[0][0])
        none_has_one = len(failures) == comm.size and all(is_absent for _, is_absent in failures)
        note_fallback(failures[0][0], none_has_one)
        return None


def are_clicks(values: np.ndarray, comm: Team) -> bool:
    """Collective. Whether all ratings are equal. The first few nearly always show otherwise."""
    if len(values) and np.ptp(values[:1000]):
        values = values[:1000]
    extremes = [float(values.min()), float(values.max())] if len(values) else []
    return len({value for own in gather_values(comm, extremes) for value in own}) == 1


def _link(options: RunOptions, comm: ThreadedCommunicator, backend: Backend) -> None:
    """Collective. Settles what carries the GPUs' arrays."""
    card = None if backend.name == "cpu" else backend.xp.cuda.Device().pci_bus_id
    cards = gather_values(comm, card)
    if card is None and options.comm == "nccl":
        raise OptionError("NCCL connects GPUs, and this job is on the CPU. Leave out --comm nccl.")
    are_distinct = card and len(set(zip(comm.transport.hosts, cards, strict=True))) == comm.size
    if options.comm == "nccl" and not are_distinct:
        raise SetupError(
            "NCCL needs a GPU for each rank, and some ranks share one. "
            "Start one rank for each GPU, or use --comm mpi."
        )
    if options.comm != "mpi" and are_distinct:
        try:
            nccl.connect(comm)
            return
        except SetupError as error:
            if options.comm == "nccl":
                raise
            log.warning("%s Until then the GPUs talk through MPI, which is slower.", error)
    if not isinstance(comm.link, StagedLink):
        comm.link = StagedLink(comm.transport)
