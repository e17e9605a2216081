import contextlib
import threading

import numpy as np
import pytest

from gpucf.comm import nccl, threaded
from gpucf.comm.single import SingleCommunicator
from gpucf.errors import DataError, SetupError, TrainingError
from gpucf.resources import free_memory
from tests.cuda.device import cuda_device
from tests.ranks import nccl_stand_in
from tests.ranks.conformance import CHECKS, HOST, on_gpu
from tests.ranks.launching import mpiexec
from tests.ranks.nccl_stand_in import emulated_nccl
from tests.ranks.threads import Aborted, rank_futures, run_ranks

each_check = pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)


@each_check
def test_one_process(check):
    check(SingleCommunicator(), HOST)


@each_check
@pytest.mark.parametrize("size", [1, 2, 3])
@pytest.mark.parametrize("link", ["host", "staged", "nccl"])
def test_ranks_as_threads(check, size, link):
    def work(comm):
        if link == "nccl":
            cupy.cuda.Device(comm.rank).use()
            nccl.connect(comm)
        check(comm, HOST if link == "host" else on_gpu(cupy))

    contexts = {"host": contextlib.nullcontext, "staged": cuda_device, "nccl": emulated_nccl}
    with contexts[link]() as cupy:
        run_ranks(size, work)


@pytest.mark.parametrize(
    ("ranks", "words", "cases"),
    [
        (2, ["-m", "tests.cuda.emulated", "tests/ranks/conformance.py", "mpi"], 5),
        (3, ["-m", "tests.ranks.conformance"], 4),
    ],
)
def test_mpiexec(ranks, words, cases):
    status, out, err = mpiexec(ranks, *words)
    assert (status, out) == (0, f"{cases * len(CHECKS)} checks passed on {ranks} ranks\n"), err


def test_mpiexec_broadcasts_more_than_a_32_bit_count():
    if free_memory() < 10e9:
        pytest.skip("the ranks need 5 GB")
    status, _, err = mpiexec(2, "-m", "tests.ranks.huge_broadcast")
    assert status == 0, err


@pytest.mark.parametrize("overlap", [True, False])
def test_an_operation_runs_while_its_caller_computes_unless_overlap_is_off(overlap):
    has_returned = threading.Event()

    def work(comm):
        comm.overlap, array = overlap, np.ones(1)
        if comm.rank == 0:
            comm.allreduce(array)
            has_returned.set()
            return None
        came_first = has_returned.wait(10 if overlap else 0.05)
        assert comm.allreduce(array).wait() == 2  # though rank 0 never waits
        return came_first

    assert run_ranks(2, work)[1] == overlap


def test_a_bug_keeps_its_type_at_home_and_names_its_rank_elsewhere():
    def work(comm):
        with comm.together("fit"):
            1 / (comm.rank - 1)

    errors = [future.exception() for future in rank_futures(3, work)]
    assert [type(error) for error in errors] == [TrainingError, ZeroDivisionError, TrainingError]
    assert str(errors[0]).startswith("Rank 1 failed with ZeroDivisionError")


def test_a_rank_that_ends_does_not_leave_the_others_waiting():
    def work(comm):
        if comm.rank == 0:
            with comm.together("save"):
                pass

    with pytest.raises(SetupError, match=r'"enter save" and rank 1 is at "exit"'):
        rank_futures(2, work)[0].result()


def test_a_failed_rank_aborts_the_job_if_the_others_stay_busy(monkeypatch, caplog):
    monkeypatch.setattr(threaded, "PATIENCE", 0.05)
    has_aborted = threading.Event()

    def work(comm):
        try:
            with comm.together("fit"):
                if comm.rank == 0:
                    raise DataError("line 3 is bad")
                has_aborted.wait(10)
        finally:
            has_aborted.set()

    assert isinstance(rank_futures(2, work)[0].exception(), Aborted)
    assert caplog.messages[0] == "line 3 is bad"


@pytest.mark.parametrize("call", ["allReduce", "groupEnd", "check_async_error"])
def test_an_error_inside_nccl_aborts_its_communicator(monkeypatch, call):
    def fail(*_):
        raise nccl_stand_in.NcclError("remote process exited")

    def work(comm):
        nccl.connect(comm)
        links.append(comm.link)
        begin = comm.allgather if call == "groupEnd" else comm.allreduce
        with pytest.raises(TrainingError, match=r"NCCL failed on rank 0.*--comm mpi"):
            begin(cupy.ones(3)).wait()

    links = []
    with emulated_nccl() as cupy:
        monkeypatch.setattr(cupy.cuda.Stream, "done", False)
        owner = nccl_stand_in if call == "groupEnd" else nccl_stand_in.NcclCommunicator
        monkeypatch.setattr(owner, call, fail)
        rank_futures(1, work)[0].result()
    assert links[0]._handle.is_aborted and not links[0].serves(0)


def test_the_stand_in_refuses_what_nccl_punishes():
    with emulated_nccl() as cupy:
        token, array = nccl_stand_in.get_unique_id(), cupy.ones(4)
        first = nccl_stand_in.NcclCommunicator(2, token, 0)
        with pytest.raises(nccl_stand_in.NcclError, match="two ranks on one GPU"):
            nccl_stand_in.NcclCommunicator(2, token, 1)
        with cupy.cuda.Stream() as stream:
            with pytest.raises(nccl_stand_in.NcclError, match="not awaited"):
                first.send(array.data.ptr, 4, 1, 0, stream.ptr)
            stream.wait_event(cupy.cuda.Event())
            with pytest.raises(nccl_stand_in.NcclError, match="outside a group"):
                first.send(array.data.ptr, 4, 1, 0, stream.ptr)
            nccl_stand_in.groupStart()
            first.send(array.data.ptr, 4, 1, 0, stream.ptr)
            first.recv(array.data.ptr, 8, 1, 0, stream.ptr)
            with pytest.raises(nccl_stand_in.NcclError, match="met"):
                nccl_stand_in.groupEnd()
