"""Picks the communicator, and gives each rank its share of its host's cores and GPUs."""

import logging
import os
from collections import Counter
from typing import NamedTuple

from gpucf.comm import launch, nccl
from gpucf.comm.devices import StagedLink
from gpucf.comm.single import SingleCommunicator
from gpucf.comm.team import Team, gather_values
from gpucf.comm.threaded import ThreadedCommunicator
from gpucf.device.picking import pick_backend, pick_threads
from gpucf.device.protocol import Backend
from gpucf.errors import OptionError, SetupError
from gpucf.options.running import RunOptions
from gpucf.resources import usable_cores

log = logging.getLogger("gpucf")


class Place(NamedTuple):
    """What one rank trains on."""

    backend: Backend
    threads: int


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


def take_place(options: RunOptions, comm: Team) -> Place:
    """Collective. Gives each rank its share of its host, and settles what carries GPU arrays."""
    if not isinstance(comm, ThreadedCommunicator):
        return Place(pick_backend(options), pick_threads(options))
    hosts = comm.transport.hosts
    neighbours = [rank for rank, host in enumerate(hosts) if host == hosts[comm.rank]]
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = gather_values(comm, sorted(os.sched_getaffinity(0)) if has_affinity else [])
    share = core_share(cores[comm.rank], [cores[rank] for rank in neighbours], usable_cores())
    threads = options.threads or share
    backend = pick_backend(options, neighbours.index(comm.rank), threads)
    _link(options, comm, backend)
    return Place(backend, threads)


def core_share(own: list[int], neighbours: list[list[int]], usable: int) -> int:
    """A core is divided among the ranks that may run on it, and a CPU quota among them all."""
    if usable < len(own) or not own:
        return max(usable // len(neighbours), 1)
    claims = Counter(core for cores in neighbours for core in cores)
    return max(int(sum(1 / claims[core] for core in own) + 1e-9), 1)


def _link(options: RunOptions, comm: ThreadedCommunicator, backend: Backend) -> None:
    card = None if backend.name == "cpu" else backend.xp.cuda.Device().pci_bus_id
    cards = gather_values(comm, card)
    if None in cards and any(cards):
        raise SetupError(
            f"Rank {cards.index(None)} has no usable GPU, and other ranks have. "
            "Run with device cuda (--device cuda) to see why, or with device cpu."
        )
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
