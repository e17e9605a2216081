"""The container of models and checkpoints: a versioned .npz of numeric arrays and one JSON text."""

import json
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import IO, Any

import numpy as np

from gpucf.comm.streams import Stream
from gpucf.comm.team import Team
from gpucf.errors import GpucfError, ModelFileError, StaleModelError
from gpucf.io.access import Access
from gpucf.io.locations import PathLike, located
from gpucf.io.outputs import replacing
from gpucf.resources import require_memory

FORMAT_VERSION = 3
HEADER = "gpucf"
Arrays = dict[str, np.ndarray]

# What zipfile, NumPy and json raise on bytes that are cut short or altered.
_DAMAGE = (
    zipfile.BadZipFile, zlib.error, EOFError, KeyError, NotImplementedError, OSError,
    RuntimeError, ValueError, tokenize.TokenError, SyntaxError, TypeError, OverflowError,
)  # fmt: skip


def prefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def under(prefix: str, arrays: Arrays) -> Arrays:
    """The inverse of `prefixed`."""
    start = prefix + "."
    return {name[len(start) :]: array for name, array in arrays.items() if name.startswith(start)}


def stamp_of(path: PathLike) -> int | None:
    """A checksum of an archive's contents, from its index alone. None if there is no archive."""
    if not located(path).is_file():
        return None
    try:
        with located(path).open("rb") as file, zipfile.ZipFile(file) as archive:
            return _stamp(archive)
    except GpucfError:
        raise
    except _DAMAGE:
        return None


def _stamp(archive: zipfile.ZipFile) -> int:
    return zlib.crc32(repr([(entry.filename, entry.CRC) for entry in archive.infolist()]).encode())


def write_archive(
    path: PathLike,
    kind: str,
    header: dict[str, Any],
    arrays: Mapping[str, np.ndarray | Stream],
    source: Access | None = None,
    replaces: int | None = None,
) -> int:
    """Returns the file's stamp. With `replaces`, a file there must still have that stamp."""
    header = {"kind": kind, "version": FORMAT_VERSION, "arrays": list(arrays), **header}
    members = {HEADER: np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays}
    with replacing(path, source) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in members.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                if isinstance(array, Stream):
                    _write_stream(member, array)
                else:
                    np.lib.format.write_array(member, array, allow_pickle=False)
        # Last of all, since a program such as mv does not wait for its turn.
        if replaces is not None and located(path).exists() and stamp_of(path) != replaces:
            raise StaleModelError(
                f"{path} has been replaced since this model was loaded from it or saved to it, "
                "and saving would undo that. Load it and update it again, or use "
                "gpucf.update_file, which waits for other writers."
            )
    return _stamp(archive)


def _write_stream(member: IO[bytes], stream: Stream) -> None:
    layout = {"descr": stream.dtype.str, "fortran_order": False, "shape": stream.shape}
    np.lib.format.write_array_header_1_0(member, layout)
    for chunk in stream.chunks():
        member.write(chunk.data)


def write_together(
    path: PathLike,
    kind: str,
    header: dict[str, Any],
    arrays: Mapping[str, np.ndarray | Stream],
    team: Team,
    source: Access | None = None,
    replaces: int | None = None,
) -> int | None:
    """Collective. Rank 0 writes, and gets the stamp. No rank returns before the file is whole."""
    with team.together("save"):
        if team.rank == 0:
            return write_archive(path, kind, header, arrays, source, replaces)
        for stream in arrays.values():
            for _ in stream.chunks() if isinstance(stream, Stream) else ():
                pass
    return None


def read_archive(
    path: PathLike, kind: str, wanted: Callable[[str], bool] = lambda name: True
) -> tuple[dict[str, Any], Arrays]:
    try:
        with _opened(path, kind) as file, zipfile.ZipFile(file) as archive:
            header = json.loads(_read_member(archive, HEADER).tobytes())
            _check_header(path, kind, header)
            names = list(filter(wanted, header["arrays"]))
            size = sum(archive.getinfo(f"{name}.npy").file_size for name in names)
            require_memory(size, f"Loading {path}", "Use a machine with more memory.")
            return header, {name: _read_member(archive, name) for name in names}
    except GpucfError:
        raise
    except _DAMAGE as error:
        raise ModelFileError(
            f"{path} is not a gpucf {kind}, or it is cut short or damaged ({error}). "
            "Copy it again, or train a new one."
        ) from error


@contextmanager
def _opened(path: PathLike, kind: str) -> Iterator[IO[bytes]]:
    with ExitStack() as stack:
        try:
            file = stack.enter_context(located(path).open("rb"))
        except GpucfError:
            raise
        except OSError as error:
            raise ModelFileError(f"Cannot open the {kind} {path}: {error.strerror}.") from error
        yield file


def _read_member(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(f"{name}.npy") as member:
        array = np.lib.format.read_array(member, allow_pickle=False)
        if member.read(1):  # zipfile checks the CRC only at the end
            raise ValueError(f"{name} is longer than its header says")
    return array


def _check_header(path: PathLike, kind: str, header: dict[str, Any]) -> None:
    if header["version"] > FORMAT_VERSION:
        raise ModelFileError(
            f"{path} has format version {header['version']}, and this gpucf reads up to "
            f"{FORMAT_VERSION}. Upgrade gpucf."
        )
    if header["kind"] != kind:
        raise ModelFileError(f"{path} is a {header['kind']}, not a {kind}.")
