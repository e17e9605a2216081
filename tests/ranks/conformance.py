"""What every communicator must do. Each check runs on all ranks.

mpiexec -n 3 python -m tests.ranks.conformance         host arrays, with one level and two
mpiexec -n 2 python -m tests.ranks.conformance mpi     GPU arrays too, all ranks on one GPU
mpiexec -n 1 python -m tests.ranks.conformance nccl    GPU arrays too, a GPU for each rank
"""

import sys
from types import SimpleNamespace

import numpy as np
from numpy.testing import assert_array_equal

from gpucf.errors import DataError, SetupError

HOST = SimpleNamespace(put=np.array, get=lambda array: array, kind=np.ndarray)
DTYPES = [np.float64, np.float32, np.int64, np.uint32, np.uint8]


def on_gpu(cupy):
    return SimpleNamespace(put=cupy.array, get=lambda array: array.get(), kind=cupy.ndarray)


def sample(shape, dtype, *key):
    return np.random.default_rng(key).integers(0, 50, shape).astype(dtype)


def check_allreduce_sums_in_place(comm, place):
    for dtype in DTYPES:
        for shape in [(1,), (7, 3), (0,), (100_000,)]:
            array = place.put(sample(shape, dtype, comm.rank))
            assert comm.allreduce(array).wait() is array
            expected = sum(sample(shape, dtype, rank) for rank in range(comm.size))
            assert_array_equal(place.get(array), expected, strict=True)


def check_allreduce_gives_every_rank_the_same_bits(comm, place):
    random = np.random.default_rng(comm.rank)
    array = place.put(random.normal(size=5000) * 10.0 ** random.integers(-8, 8, 5000))
    total = place.get(comm.allreduce(array).wait())
    assert np.isfinite(total).all()
    assert {theirs.tobytes() for theirs in comm.allgather(total).wait()} == {total.tobytes()}


def check_allgather_takes_any_lengths(comm, place):
    for dtype in [*DTYPES, np.uint16, bool]:
        for row, scale in [((), 3), ((4,), 20_000), ((2, 3), 0)]:
            arrays = [sample((rank * scale, *row), dtype, rank) for rank in range(comm.size)]
            gathered = comm.allgather(place.put(arrays[comm.rank])).wait()
            for got, expected in zip(gathered, arrays, strict=True):
                assert isinstance(got, place.kind)
                assert_array_equal(place.get(got), expected, strict=True)


def check_alltoall_takes_any_lengths(comm, place):
    for row, scale in [((), 1), ((3,), 30_000)]:

        def message(source, target, row=row, scale=scale):
            return sample(((source + 2 * target + 1) % 3 * scale, *row), np.float32, source, target)

        ranks = range(comm.size)
        arrived = comm.alltoall([place.put(message(comm.rank, rank)) for rank in ranks]).wait()
        for source, got in zip(ranks, arrived, strict=True):
            assert isinstance(got, place.kind)
            assert_array_equal(place.get(got), message(source, comm.rank), strict=True)


def check_the_ring_fills_a_view_from_the_next_rank(comm, place):
    def part(rank):
        return sample((rank * 9000, 8), np.float32, rank)

    expected = part((comm.rank + 1) % comm.size)
    room = place.put(np.full((len(expected) + 2, 8), -1, np.float32))
    assert comm.ring_shift(place.put(part(comm.rank)), room[1:-1]).wait() is None
    assert_array_equal(place.get(room), np.pad(expected, [(1, 1), (0, 0)], constant_values=-1))


def check_operations_can_be_awaited_in_any_order_and_twice(comm, place):
    sums = [comm.allreduce(place.put(np.full(3, float(step)))) for step in range(4)]
    labels = comm.allgather(place.put(np.array([comm.rank])))
    count = comm.allreduce(np.ones(1))
    assert count.wait() == comm.size
    for _ in range(2):
        assert [place.get(label)[0] for label in labels.wait()] == list(range(comm.size))
    for step in (2, 0, 3, 1)[:: 1 if comm.rank else -1]:
        assert place.get(sums[step].wait()).tolist() == [step * comm.size] * 3


def raised_by(comm, work):
    try:
        with comm.together("check"):
            work()
    except Exception as error:
        return error
    raise AssertionError("nothing was raised")


def check_an_error_on_one_rank_is_raised_on_all(comm, place):
    for culprit in range(comm.size):
        for steps in (0, 3):

            def work(culprit=culprit, steps=steps):
                handles = [comm.allreduce(place.put(np.ones(4))) for _ in range(steps // 2)]
                if comm.rank == culprit:
                    raise DataError(f"line {culprit}")
                handles += [comm.allreduce(place.put(np.ones(4))) for _ in range(steps)]
                for handle in handles:
                    handle.wait()

            error = raised_by(comm, work)
            assert (type(error), str(error)) == (DataError, f"line {culprit}")
    assert comm.allreduce(np.ones(1)).wait() == comm.size


def check_ranks_out_of_step_are_told_so(comm, place):
    if comm.size > 1:
        array = place.put(np.ones(3))
        begin = comm.allgather if comm.rank else comm.allreduce
        shorter = array[: 3 - bool(comm.rank)]
        for work in (lambda: begin(array).wait(), lambda: comm.allreduce(shorter).wait()):
            error = raised_by(comm, work)
            assert isinstance(error, SetupError) and "out of step" in str(error)


CHECKS = [check for name, check in list(globals().items()) if name.startswith("check_")]


def main(link=None):
    from mpi4py import MPI

    from gpucf.comm import launch, mpi, nccl
    from gpucf.comm.mpi import MpiTransport
    from gpucf.comm.threaded import ThreadedCommunicator

    world = launch.world()
    comm = launch.join(world)
    # Interleaved, so that the order of the groups is not that of the ranks.
    grouped = ThreadedCommunicator(MpiTransport(world, host=world.rank % 2))
    assert grouped.transport.has_two_levels == (world.size > 2)
    blocking = launch.join(world.Dup())
    blocking.overlap = False
    cases = [(comm, HOST), (grouped, HOST), (blocking, HOST)]
    if link:
        import cupy

        cupy.cuda.Device(comm.rank if link == "nccl" else 0).use()
        if link == "nccl":
            nccl.connect(comm)
        assert comm.name == link
        cases.append((comm, on_gpu(cupy)))
    for team, place in cases:
        for check in CHECKS:
            with team.together(check.__name__):
                check(team, place)
    mpi.MOST_BYTES = 50_001  # as if the arrays were of gigabytes
    for check in CHECKS:
        with grouped.together(check.__name__):
            check(grouped, HOST)
    grouped.part()
    if MPI.COMM_WORLD.rank == 0:
        print(f"{(len(cases) + 1) * len(CHECKS)} checks passed on {world.size} ranks")


if __name__ == "__main__":
    main(*sys.argv[1:])
