"""The communicator's operations, and training, on one NCCL rank. Memory stands in for MPI."""

from bench.gpu import exercise
from gpucf.comm import nccl
from gpucf.comm.threaded import ThreadedCommunicator
from tests.cuda.device import cuda_device, on_real_gpu
from tests.ranks.conformance import CHECKS, on_gpu
from tests.ranks.nccl_stand_in import emulated_nccl
from tests.ranks.threads import MemoryTransport, Table


def main() -> None:
    with cuda_device() if on_real_gpu() else emulated_nccl() as cupy:
        comm = ThreadedCommunicator(MemoryTransport(Table(1), rank=0, hosts=[0]))
        nccl.connect(comm)
        for check in CHECKS:
            with comm.together(check.__name__):
                check(comm, on_gpu(cupy))
        exercise.main(comm)
        assert comm.name == "nccl"


if __name__ == "__main__":
    main()
