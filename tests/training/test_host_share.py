"""Each rank's share of its host's cores and memory."""

import math
import os

import pytest

from gpucf import resources
from gpucf.errors import TooLargeError
from gpucf.training.host_share import core_share, memory_share
from tests.planted import planted
from tests.ranks.models import small
from tests.ranks.threads import run_ranks

OPEN_MPI = {"OMPI_COMM_WORLD_RANK": "0", "OMPI_COMM_WORLD_SIZE": "2"}
SRUN = {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "2"}


@pytest.mark.parametrize(
    ("neighbours", "usable", "share"),
    [
        ([range(12)] * 3, 12, 4),
        ([range(4), range(4, 8)], 4, 4),  # the launcher has bound each to its own
        ([range(6), range(6), range(6, 12)], 6, 3),  # or to sockets
        ([range(64)] * 2, 8, 4),  # a container's quota
        ([range(2)] * 5, 2, 1),
    ],
)
def test_cores_are_shared_out(neighbours, usable, share):
    assert core_share(list(neighbours[0]), list(map(list, neighbours)), usable) == share


@pytest.mark.parametrize(
    ("variables", "bound", "threads", "cure"),
    [
        (OPEN_MPI, 2, None, "--bind-to none"),
        (OPEN_MPI, 2, 8, "--bind-to none"),
        (OPEN_MPI | SRUN, 2, None, "--bind-to none"),  # srun started only its helpers
        (SRUN, 2, None, "--cpus-per-task"),
        (SRUN | {"SLURM_CPUS_PER_TASK": "8"}, 2, None, "--cpus-per-task"),  # given to sbatch only
        (SRUN | {"SLURM_CPUS_PER_TASK": "2"}, 2, None, None),
        (OPEN_MPI, 2, 2, None),
        (OPEN_MPI, 12, None, None),
        (OPEN_MPI | {"OMPI_COMM_WORLD_SIZE": "8"}, 2, None, None),  # other ranks have the rest
        ({}, 2, None, None),
    ],
)
def test_idle_cores_are_named_once(variables, bound, threads, cure, monkeypatch, caplog):
    monkeypatch.setattr(os, "environ", os.environ | variables)
    monkeypatch.setattr(os, "cpu_count", lambda: 16)
    monkeypatch.setattr(resources, "cores_if_unbound", lambda: 16)
    monkeypatch.setattr(resources, "bound_cores", lambda: list(range(bound)))
    run_ranks(2, lambda comm: small(epochs=1, threads=threads, comm=comm).fit(planted()))
    notes = [note for note in caplog.messages if "2 of a host's 16 cores" in note]
    assert [cure in note for note in notes] == ([True] if cure else [])


def test_counting_the_cores_leaves_the_binding_as_it_was():
    before = os.sched_getaffinity(0)
    usable = resources.usable_cores()
    os.sched_setaffinity(0, [min(before)])
    try:
        assert resources.cores_if_unbound() >= usable
        assert resources.bound_cores() == [min(before)]
    finally:
        os.sched_setaffinity(0, before)


@pytest.mark.parametrize(
    ("pools", "share"),
    [
        ([{"host": 90}], math.inf),
        ([{"host": 90}] * 3, 30),
        ([{"host": 90, "pod": 20}] * 2, 10),
        ([{"host": 90, "one": 20}, {"host": 90, "other": 20}], 45),  # its own cap is not divided
    ],
)
def test_memory_is_shared_out(pools, share):
    assert memory_share(pools[0], pools) == share


@pytest.fixture
def host_memory(monkeypatch):
    monkeypatch.setattr(resources, "_own_memory", lambda: 0)  # threads cannot tell theirs apart
    return lambda free: monkeypatch.setattr(resources, "memory_pools", lambda: {"host": free})


def test_ranks_that_each_fit_in_a_host_are_refused_if_together_they_do_not(host_memory):
    def train(comm):
        return small(epochs=1, factors=512, choices=False, comm=comm).fit(planted())

    host_memory(2_000_000)
    run_ranks(2, train, hosts=[0, 1])
    with pytest.raises(TooLargeError, match="is free for this rank"):
        run_ranks(2, train, hosts=[0, 0])
    assert resources.free_memory() == 2_000_000


def test_an_allowance_shrinks_as_it_is_used_and_can_be_lifted(host_memory, monkeypatch):
    host_memory(1000)
    with resources.memory_allowance(400):
        monkeypatch.setattr(resources, "_own_memory", lambda: 300)
        with resources.unshared_memory():
            assert resources.free_memory() == 1000
        assert resources.free_memory() == 100
