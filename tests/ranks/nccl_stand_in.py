"""Stands in for cupy.cuda.nccl among ranks that are threads, and refuses what NCCL would punish.

Signatures are those of CuPy 14. Memory is the emulator's, reached by address as NCCL would.
"""

import ctypes
import os
import queue
import sys
import threading
from collections import defaultdict
from contextlib import contextmanager
from unittest import mock

import numpy as np

from tests.cuda.device import emulated_cupy

available = True
NCCL_SUM = 0
_TYPES = ["int8", "uint8", "int32", "uint32", "int64", "uint64", "float16", "float32", "float64"]
globals().update({f"NCCL_{name.upper()}": number for number, name in enumerate(_TYPES)})
TIMEOUT = 30

_lock = threading.Lock()
_cliques = {}
_group = threading.local()


class NcclError(RuntimeError):
    pass


def require(condition, rule):
    if not condition:
        raise NcclError(rule)


def get_version():
    return 22707


def get_unique_id():
    token = os.urandom(128)
    _cliques[token] = {"devices": {}, "wires": defaultdict(queue.SimpleQueue)}
    return token


def groupStart():
    require(getattr(_group, "calls", None) is None, "a group is open already")
    _group.calls = []


def groupEnd():
    calls, _group.calls = _group.calls, None
    for _, call in sorted(calls, key=lambda pair: pair[0] == "recv"):
        call()


def _memory(address, count, datatype):
    dtype = np.dtype(_TYPES[datatype])
    require(address and count > 0, "an empty buffer")
    return np.frombuffer((ctypes.c_char * (count * dtype.itemsize)).from_address(address), dtype)


def _cuda():
    return sys.modules["cupy"].cuda


class NcclCommunicator:
    def __init__(self, ndev, commId, rank):
        require(type(commId) is bytes and commId in _cliques, "the id is not from get_unique_id")
        self._clique, self._size, self._rank = _cliques[commId], ndev, rank
        self._device, self.is_aborted = _cuda().Device().id, False
        with _lock:
            devices = self._clique["devices"]
            require(self._device not in devices.values(), "two ranks on one GPU")
            require(0 <= rank < ndev and rank not in devices, "a rank is invalid")
            devices[rank] = self._device

    def _check(self, stream):
        require(not self.is_aborted, "the communicator was aborted")
        require(_cuda().Device().id == self._device, "another GPU is current")
        require(stream and stream == _cuda().get_current_stream().ptr, "not a stream of its own")
        require(getattr(_cuda().get_current_stream(), "awaited", None), "kernels were not awaited")

    def _wire(self, source, target):
        with _lock:
            return self._clique["wires"][source, target]

    def _take(self, peer, call):
        try:
            theirs, data = self._wire(peer, self._rank).get(timeout=TIMEOUT)
        except queue.Empty:
            raise NcclError(f"{call} would hang: rank {peer} made no matching call") from None
        require(theirs == call, f"{call} met {theirs} of rank {peer}")
        return data

    def allReduce(self, sendbuf, recvbuf, count, datatype, op, stream):
        self._check(stream)
        require(op == NCCL_SUM, "only sums are emulated")
        call, own = ("allReduce", count, datatype), _memory(sendbuf, count, datatype).copy()
        for peer in range(self._size):
            self._wire(self._rank, peer).put((call, own))
        first, *rest = (self._take(peer, call) for peer in range(self._size))
        _memory(recvbuf, count, datatype)[:] = sum(rest, first)

    def send(self, sendbuf, count, datatype, peer, stream):
        def run():
            data = _memory(sendbuf, count, datatype).copy()
            self._wire(self._rank, peer).put((("transfer", count, datatype), data))

        self._in_group("send", run, peer, stream)

    def recv(self, recvbuf, count, datatype, peer, stream):
        def run():
            _memory(recvbuf, count, datatype)[:] = self._take(peer, ("transfer", count, datatype))

        self._in_group("recv", run, peer, stream)

    def _in_group(self, name, run, peer, stream):
        self._check(stream)
        require(0 <= peer < self._size, f"there is no rank {peer}")
        require(getattr(_group, "calls", None) is not None, f"{name} outside a group can deadlock")
        _group.calls.append((name, run))

    def check_async_error(self):
        pass

    def abort(self):
        self.is_aborted = True


@contextmanager
def emulated_nccl():
    """The emulator, with this module as its NCCL. No message may be left on a wire."""

    def wait_event(stream, event):
        stream.awaited = event

    with (
        emulated_cupy() as cupy,
        mock.patch.object(cupy.cuda.Stream, "wait_event", wait_event),
    ):
        hidden = sys.modules.get("cupy.cuda.nccl")
        sys.modules["cupy.cuda.nccl"] = sys.modules[__name__]
        _cliques.clear()
        try:
            yield cupy
        finally:
            del sys.modules["cupy.cuda.nccl"]
            if hidden:
                sys.modules["cupy.cuda.nccl"] = hidden
        wires = [wire for clique in _cliques.values() for wire in clique["wires"].values()]
        assert all(wire.empty() for wire in wires), "something was sent and never received"
