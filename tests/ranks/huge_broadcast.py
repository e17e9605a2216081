"""Broadcasts more elements than MPI 3 can count."""

import numpy as np

from gpucf.comm import launch
from gpucf.comm.streams import broadcast

if __name__ == "__main__":
    comm, array = launch.join(launch.world()), None
    places = [0, 2**30 - 1, 2**30, 2**31 - 1, 2**31]
    if comm.rank == 0:
        array = np.zeros(2**31 + 1, np.uint8)
        array[places] = [1, 2, 3, 4, 5]
    arrived = broadcast(array, comm)
    assert arrived[places].tolist() == [1, 2, 3, 4, 5] and np.count_nonzero(arrived) == 5
