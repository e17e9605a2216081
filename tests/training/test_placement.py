"""Launchers, and each rank's share of its host."""

import os
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow
import pytest
from threadpoolctl import threadpool_info

from gpucf.comm import launch, probe
from gpucf.errors import OptionError, SetupError
from gpucf.options.running import RunOptions
from gpucf.training.placement import Placement, pick_communicator
from tests.cuda.device import emulated_cupy
from tests.planted import planted
from tests.ranks.models import small
from tests.ranks.nccl_stand_in import emulated_nccl
from tests.ranks.threads import run_ranks


@pytest.fixture
def environment(monkeypatch):
    def set_variables(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))

    return set_variables


@pytest.mark.parametrize(
    "variables",
    [
        {"PMI_RANK": 0, "PMI_SIZE": 2},
        {"OMPI_COMM_WORLD_RANK": 0, "OMPI_COMM_WORLD_SIZE": 2},
        {"SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 2},
        {"PMIX_RANK": 0},
    ],
)
def test_ranks_that_cannot_meet_do_not_train_apart(command, environment, monkeypatch, variables):
    environment(**variables)
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    status, out, err = command("train")
    assert (status, out) == (1, "") and "pip install mpi4py" in err

    alone = SimpleNamespace(
        COMM_WORLD=SimpleNamespace(size=1), get_vendor=lambda: ("MPICH", (4, 2))
    )
    monkeypatch.setattr(launch, "import_mpi", lambda: alone)
    status, out, err = command("train")
    assert (status, out) == (1, "") and "MPICH 4.2, which mpi4py loaded, sees 1" in err
    assert pick_communicator(RunOptions(comm="none")).size == 1


@pytest.mark.parametrize(
    "variables", [{"SLURM_PROCID": 0, "SLURM_NTASKS": 8}, {"PMI_RANK": 0, "PMI_SIZE": 1}]
)
def test_a_batch_script_or_a_lone_rank_needs_no_mpi(environment, monkeypatch, variables):
    environment(**variables)
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    assert pick_communicator(RunOptions()).size == 1


def take_place(options, comm):
    placement = Placement(options, comm, self_checks=lambda clicks: [])
    placement.settle(np.arange(3.0))
    return placement


def places(size, hosts=None, **options):
    def work(comm):
        return take_place(RunOptions(**options), comm).backend.name, comm.name

    return run_ranks(size, work, hosts=hosts)


def test_a_rank_takes_the_gpu_of_its_place_on_its_host(caplog):
    with emulated_cupy():
        found = places(4, hosts=[0, 1, 0, 1], device="cuda", comm="mpi")
        assert [name for name, _ in found] == ["cuda:0", "cuda:0", "cuda:1", "cuda:1"]
        assert not caplog.messages
        assert places(2, device="cuda") == [("cuda:0", "threads"), ("cuda:1", "threads")]
        assert "NCCL cannot be loaded" in caplog.text
        with pytest.raises(SetupError, match="NCCL cannot be loaded"):
            places(2, device="cuda", comm="nccl")


def test_nccl_is_only_for_ranks_with_a_gpu_each():
    with emulated_nccl():
        assert {link for _, link in places(4, device="cuda")} == {"nccl"}
        assert {link for _, link in places(5, device="cuda")} == {"threads"}
        with pytest.raises(SetupError, match="some ranks share one"):
            places(2, device="cuda:0", comm="nccl")
        with pytest.raises(OptionError, match="this job is on the CPU"):
            places(2, device="cpu", comm="nccl")
        with pytest.raises(SetupError, match="Rank 1 is to train on the CPU"):
            devices = [RunOptions(device="cuda"), RunOptions(device="cpu")]
            run_ranks(2, lambda comm: take_place(devices[comm.rank], comm))


def test_threads_bound_blas_and_arrow_for_the_time_of_a_fit():
    def pools():
        return [pyarrow.cpu_count(), *(pool["num_threads"] for pool in threadpool_info())]

    ratings, during = planted(), []
    small(epochs=1).fit(ratings)  # loads whatever libraries it needs
    before = pools()
    small(epochs=1, threads=1).fit(ratings, on_epoch=lambda epoch: during.extend(pools()))
    assert set(during) == {1} and pools() == before


def test_the_probes_say_what_is_usable(monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), os.pathsep)  # as if activated
    found = probe.probe_mpi()
    assert found.usable and "two ranks" in found.detail
    with emulated_nccl():
        assert probe.probe_nccl() == (True, "NCCL 2.27.7")
    with emulated_cupy():
        assert "pip install" in probe.probe_nccl().detail
