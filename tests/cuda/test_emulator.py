"""The emulator computes what a GPU would, catches planted faults, and is as strict as CuPy."""

import inspect
from pathlib import Path

import numpy as np
import pytest

from gpucf.device.cuda import probe
from tests.cuda.emulator.card import DeviceFault

FAULTS = Path(__file__).with_name("faults.cu")


def test_warp_collectives(gpu):
    results = gpu.xp.empty((32, 8), np.int32)
    gpu.kernel(FAULTS, "collectives").launch(1, 32, results)
    lane = np.arange(32)
    expected = [
        lane // 8 * 64 + 28,
        lane // 16 * 16 + 3,
        np.where(lane % 8 >= 2, lane - 2, lane),
        np.where(lane < 27, lane + 5, lane),
        np.full(32, 7),
        np.where(lane < 30, 5, 2),
        np.full(32, 8),
        lane ^ 1,
    ]
    np.testing.assert_array_equal(results.get().T, expected)


def test_each_block_has_its_own_shared_memory(gpu):
    host = np.arange(9 * 64, dtype=np.float32).reshape(9, 64)
    data = gpu.xp.asarray(host)
    gpu.kernel(FAULTS, "reverse").launch(9, 64, data, True, shared_bytes=60_000)
    np.testing.assert_array_equal(data.get(), host[:, ::-1])


def test_unwritten_memory_is_poison(emulated_gpu):
    data = emulated_gpu.xp.ones(64, np.float32)
    emulated_gpu.kernel(FAULTS, "reverse").launch(1, 64, data, False, shared_bytes=256)
    assert np.isnan(data.get()).any()
    assert np.isnan(emulated_gpu.xp.empty(3, np.float32).get()).all()


@pytest.mark.parametrize(
    ("how", "message"),
    [
        (0, "lacks some threads"),
        (1, "different barriers"),
        (2, r"faults.cu, line \d+: an index outside"),
        (3, "outside the dynamic shared memory"),
        (4, "outside argument 0"),
        (5, "misaligned"),
        (6, "nobody changes"),
    ],
)
def test_planted_faults_are_caught(emulated_gpu, how, message):
    data = emulated_gpu.xp.zeros(8, np.int32)
    with pytest.raises(DeviceFault, match=message):
        emulated_gpu.kernel(FAULTS, "misbehave").launch(1, 64, data, how, shared_bytes=16)


def test_launches_are_checked_against_the_signature_and_the_limits(emulated_gpu):
    scale = emulated_gpu.kernel(FAULTS, "scale")
    data, two = emulated_gpu.xp.ones(8, np.float32), np.float32(2)
    for arguments in [
        (data, 8),
        (data, 8, 2.0),
        (data, np.int32(8), two),
        (data, 8, data[0]),
        (data.get(), 8, two),
        (data.astype(np.float64), 8, two),
        (data[::2], 4, two),
    ]:
        with pytest.raises(TypeError, match="scale"):
            scale.launch(1, 32, *arguments)
    with pytest.raises(DeviceFault, match="too many threads"):
        scale.launch(1, 128, data, 8, two)
    with pytest.raises(DeviceFault, match="shared memory"):
        scale.launch(1, 32, data, 8, two, shared_bytes=emulated_gpu.shared_bytes + 1)
    scale.launch(1, 32, data[4:], 4, two)
    assert data.tolist() == [1] * 4 + [2] * 4


def test_arrays_are_as_strict_as_cupys(gpu):
    xp, host = gpu.xp, np.arange(4.0)
    device = xp.asarray(host)
    for refused in [
        lambda: np.asarray(device),
        lambda: device + host,
        lambda: host + device,
        lambda: xp.maximum(device, host),
        lambda: xp.concatenate([device, host]),
        lambda: xp.sum(device, initial=0),
        lambda: range(xp.arange(3).sum()),
        lambda: device.set(host.astype(np.float32)),
    ]:
        with pytest.raises(TypeError):
            refused()
    assert not hasattr(xp, "errstate")
    assert not hasattr(device, "ctypes")
    assert isinstance(device.sum(), xp.ndarray)
    device[1:3] *= 2
    assert (np.sqrt(device[2]) + device).tolist() == [2, 4, 6, 5]


def test_the_stand_in_has_only_names_and_parameters_of_the_installed_cupy():
    probe.import_cupy()
    from tests.cuda.emulator import driver, kernels, memory, modules

    real_cupy = modules.real_cupy
    pairs = [(module, modules.real_module(name)) for name, module in modules.MODULES.items()]
    pairs += [(kernels.RawKernel, real_cupy.RawKernel), (memory.Pool, real_cupy.cuda.MemoryPool)]
    for ours, real in pairs:
        for name in [name for name in vars(ours) if not name.startswith("_")]:
            if name == "null":  # the real one needs a driver
                continue
            member, real_member = getattr(ours, name), getattr(real, name)
            if inspect.isclass(member):
                pairs.append((member, real_member))
            elif inspect.isfunction(member) and inspect.isfunction(real_member):
                parameters = inspect.signature(real_member).parameters
                assert set(inspect.signature(member).parameters) <= set(parameters), name
    for name in driver.Device(0).attributes:
        assert hasattr(real_cupy.cuda.runtime, f"cudaDevAttr{name}")
