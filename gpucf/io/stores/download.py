"""Reads an object as a file, with several requests under way once the reading is sequential."""

import io
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from gpucf.io.stores.buckets import reaching

SMALLEST, LARGEST = 1 << 16, 1 << 23  # bytes in a request
REQUESTS = 6  # one connection to a store carries only about 100 MB a second
AHEAD = 0.25  # of what has been read since the last seek, so that little is fetched in vain


class Download(io.RawIOBase):
    def __init__(self, file: Any, path: Any) -> None:
        """`file` is Arrow's, and is the `ObjectPath` `path`."""
        self._file, self._path, self._size = file, path, file.size()
        self._pool = ThreadPoolExecutor(REQUESTS)
        self._coming: deque[Future[bytes]] = deque()
        self._arrived = memoryview(b"")
        self._position = self._run_start = self._requested = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError(22, "It is too short")
        if 0 <= position - self._position <= len(self._arrived):
            self._arrived = self._arrived[position - self._position :]
        else:
            self._coming.clear()
            self._arrived, self._run_start, self._requested = memoryview(b""), position, position
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        if not self._arrived:
            self._request(len(buffer))
            if not self._coming:
                return 0
            with reaching(self._path.bucket, self._path):
                self._arrived = memoryview(self._coming.popleft().result())
        size = min(len(buffer), len(self._arrived))
        buffer[:size], self._arrived = self._arrived[:size], self._arrived[size:]
        self._position += size
        return size

    def _request(self, wanted: int) -> None:
        ahead = int(AHEAD * (self._position - self._run_start))
        stop = min(self._position + wanted + ahead, self._size)
        length = min(max(wanted, ahead // REQUESTS, SMALLEST), LARGEST)
        while self._requested < stop and len(self._coming) < REQUESTS:
            size = min(length, self._size - self._requested)
            self._coming.append(self._pool.submit(self._fetch, self._requested, size))
            self._requested += size

    def _fetch(self, start: int, size: int) -> bytes:
        data: bytes = self._file.read_at(size, start)
        if len(data) < size:
            raise OSError("the store sent less than was asked for")
        return data

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        super().close()
