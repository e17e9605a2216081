"""Connects to a bucket, and words its errors."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

from gpucf.errors import GpucfError, SetupError, StoreError

_SETTINGS = re.compile("AWS_|GOOGLE_|CLOUD_STORAGE_")
_SECRETS = "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"
_CURES = {
    "s3": "Check the name, the keys and their rights, AWS_REGION and AWS_ENDPOINT_URL.",
    "gs": "Check the name, and GOOGLE_APPLICATION_CREDENTIALS and its rights.",
}
RETRY_SECONDS = 30  # Arrow's default for Google's store is a quarter of an hour


class Bucket(NamedTuple):
    scheme: str  # s3 or gs
    name: str
    is_anonymous: bool = False

    def __str__(self) -> str:
        return f"{self.scheme}://{'anonymous@' if self.is_anonymous else ''}{self.name}"

    def file_system(self) -> Any:
        settings = frozenset(item for item in os.environ.items() if _SETTINGS.match(item[0]))
        return _connected(self, settings, os.getpid())


@lru_cache(16)
def _connected(bucket: Bucket, settings: frozenset[tuple[str, str]], process: int) -> Any:
    """A connection serves only the `settings` that it was made under, and no forked `process`."""
    from pyarrow import fs

    try:
        if bucket.scheme == "gs":
            return fs.FileSystem.from_uri(f"{bucket}?retry_limit_seconds={RETRY_SECONDS}")[0]
        return fs.FileSystem.from_uri(str(bucket))[0]
    except NotImplementedError as error:
        raise SetupError(
            f"This build of pyarrow cannot reach {bucket.scheme}://. Install pyarrow's own wheel."
        ) from error


@contextmanager
def reaching(
    bucket: Bucket, name: object, action: str = "read", kind: type[GpucfError] = StoreError
) -> Iterator[Any]:
    """Yields the file system. Enclose only calls to it."""
    try:
        yield bucket.file_system()
    except GpucfError:
        raise
    except (OSError, ValueError) as error:
        reason = " ".join(str(error).split()).rstrip(".")[:400]
        for secret in filter(None, map(os.environ.get, _SECRETS)):  # some stores repeat them
            reason = re.sub(rf"(?<![\w.-]){re.escape(secret)}(?![\w.-])", "...", reason)
        raise kind(f"Cannot {action} {name}: {reason}. {_CURES[bucket.scheme]}") from None
