"""Writes an object, which appears whole or not at all."""

import ctypes
import io
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from typing import Any, BinaryIO

from gpucf.errors import OutputError
from gpucf.io.stores.buckets import reaching
from gpucf.io.stores.objects import ObjectPath

UNSENT = 1 << 26  # bytes. Arrow would queue a copy of the whole file


def writing(path: ObjectPath) -> AbstractContextManager[Any]:
    return reaching(path.bucket, path, "write", OutputError)


class _Upload(io.RawIOBase):
    def __init__(self, stream: Any, path: ObjectPath) -> None:
        self._stream, self._path, self._unsent = stream, path, 0

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        part = memoryview(data).cast("B")[: UNSENT - self._unsent]
        with writing(self._path):
            self._stream.write(part)
            self._unsent = (self._unsent + len(part)) % UNSENT
            if not self._unsent:
                self._stream.flush()
        return len(part)


@contextmanager
def uploading(path: ObjectPath) -> Iterator[BinaryIO]:
    """The object is replaced only if the block succeeds.

    Arrow cannot abort an upload, and completes one whose stream is dropped. So the stream has a
    reference too many until it is whole, given in a thread that Ctrl-C cannot interrupt.
    """

    def start() -> Any:
        with writing(path) as store:
            stream = store.open_output_stream(path.arrow_name, compression=None)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(stream))
        return stream

    with ThreadPoolExecutor(1) as thread:
        stream = thread.submit(start).result()
    raw = _Upload(stream, path)
    file = io.BufferedWriter(raw, 1 << 20)
    try:
        yield file
        file.flush()
    finally:
        raw.close()
    with writing(path):
        stream.flush()  # Ctrl-C still drops the upload until its last request
        stream.close()
    ctypes.pythonapi.Py_DecRef(ctypes.py_object(stream))
