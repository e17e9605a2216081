import pytest

from gpucf.backends.cuda.gpu import Gpu
from tests.cuda.device import cuda_device, emulated_cupy


@pytest.fixture
def gpu():
    with cuda_device():
        yield Gpu(0)


@pytest.fixture
def emulated_gpu():
    """The emulator even where there is a GPU, for tests of faults and of other cards."""
    with emulated_cupy():
        yield Gpu(0)
