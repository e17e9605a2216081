"""Stands in for cupy.cuda. Work is done as it is queued, so streams and events only keep time."""

import threading
import time

import cupy as real_cupy
import numpy as np

from tests.cuda.emulator.card import CARD, DeviceFault
from tests.cuda.emulator.memory import POISON, current

CUDARuntimeError = real_cupy.cuda.runtime.CUDARuntimeError
NO_DEVICE, INVALID_DEVICE = 100, 101


class Entered(threading.local):
    def __init__(self):
        self.devices, self.streams = [], []


entered = Entered()


def get_device_count():
    if CARD.count == 0:
        raise CUDARuntimeError(NO_DEVICE)
    return CARD.count


def set_device(index):
    if not 0 <= index < CARD.count:
        raise CUDARuntimeError(INVALID_DEVICE)
    current.index = index


def get_device_properties(index):
    major, minor = CARD.capability
    name = CARD.name.encode()
    uuid = bytes([index]) * 16
    return {
        "name": name,
        "major": major,
        "minor": minor,
        "totalGlobalMem": CARD.memory,
        "uuid": uuid,
    }


class Device:
    def __init__(self, device=None):
        self.id = current.index if device is None else int(device)

    def __int__(self):
        return self.id

    def __enter__(self):
        entered.devices.append(current.index)
        return self.use()

    def __exit__(self, *_):
        set_device(entered.devices.pop())

    def use(self):
        set_device(self.id)
        return self

    def synchronize(self):
        pass

    @property
    def compute_capability(self):
        return "{}{}".format(*CARD.capability)

    @property
    def pci_bus_id(self):
        return f"0000:{self.id:02x}:00.0"

    @property
    def mem_info(self):
        return CARD.memory, CARD.memory

    @property
    def attributes(self):
        return {
            "L2CacheSize": 50 * 2**20,
            "MaxSharedMemoryPerBlock": 48 * 1024,
            "MaxSharedMemoryPerBlockOptin": CARD.shared_bytes,
            "MaxSharedMemoryPerMultiprocessor": CARD.shared_bytes + 1024,
            "MaxThreadsPerBlock": 1024,
            "MaxThreadsPerMultiProcessor": CARD.threads_per_multiprocessor,
            "MultiProcessorCount": CARD.multiprocessors,
            "WarpSize": 32,
        }


class Event:
    done = True

    def __init__(self, block=False, disable_timing=False, interprocess=False):
        self._keeps_time, self._time = not disable_timing, None

    def record(self, stream=None):
        self._time = time.perf_counter() if self._keeps_time else None

    def synchronize(self):
        pass


def get_elapsed_time(start_event, end_event):
    if start_event._time is None or end_event._time is None:
        raise DeviceFault("Both events must have been recorded, with timing")
    return 1000 * (end_event._time - start_event._time)


class Stream:
    done = True

    def __init__(self, null=False, non_blocking=False, ptds=False):
        self.ptr = 0 if null else id(self)

    def __enter__(self):
        entered.streams.append(self)
        return self

    def __exit__(self, *_):
        entered.streams.pop()

    def synchronize(self):
        pass

    def record(self, event=None):
        event = event or Event(disable_timing=True)
        event.record(self)
        return event

    def wait_event(self, event):
        if not isinstance(event, Event):
            raise TypeError("wait_event takes an Event")


Stream.null = Stream(null=True)


def get_current_stream(device_id=-1):
    return entered.streams[-1] if entered.streams else Stream.null


def alloc_pinned_memory(size):
    """CuPy's pool rounds the size up, so a caller must say how much of the buffer it means."""
    return np.full(max(512, 1 << (int(size) - 1).bit_length()), POISON, np.uint8).data


def occupancy(function, threads, shared_bytes):
    return CARD.threads_per_multiprocessor // threads


DRIVER = {"occupancyMaxActiveBlocksPerMultiprocessor": occupancy}

RUNTIME = {
    "CUDARuntimeError": CUDARuntimeError,
    "deviceSynchronize": lambda: None,
    "driverGetVersion": lambda: CARD.driver_version,
    "getDevice": lambda: current.index,
    "getDeviceCount": get_device_count,
    "getDeviceProperties": get_device_properties,
    "memGetInfo": lambda: Device().mem_info,
    "runtimeGetVersion": lambda: CARD.runtime_version,
    "setDevice": set_device,
}

CUDA = {
    "Device": Device,
    "Event": Event,
    "Stream": Stream,
    "alloc_pinned_memory": alloc_pinned_memory,
    "get_current_stream": get_current_stream,
    "get_elapsed_time": get_elapsed_time,
    "set_allocator": lambda allocator=None: None,
}
