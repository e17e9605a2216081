"""Names a file on a disk or in an object store, so that the rest need not know which."""

import glob
import os
import re
import stat
from pathlib import Path

from gpucf.errors import DataError, OptionError
from gpucf.io.stores.objects import SCHEMES, ObjectPath

PathLike = str | os.PathLike[str]
Location = Path | ObjectPath
# pathlib makes "s3:/bucket" of "s3://bucket".
_STORE = re.compile(rf"({'|'.join(SCHEMES)})://?(.*)", re.I | re.S)
_URL = re.compile(r"[a-z][a-z0-9+]+://", re.I)
_SECRETS = re.compile(r"(?<=:/)(/?)(?!/?anonymous@)[^/\s]*(:\S*)?@|\?[\w-]+=\S*")


def located(path: PathLike) -> Location:
    """Call it anew to see a change: an object's size and time are asked for only once."""
    if isinstance(path, ObjectPath):
        return ObjectPath(path.bucket, path.key)
    name = os.fspath(path)
    if found := _STORE.fullmatch(name):
        if (shown := without_secrets(name)) != name:
            raise OptionError(
                f"{shown} has keys or settings in it, which other users of this machine can see. "
                "Give only the bucket and the name, and set AWS_ACCESS_KEY_ID, "
                "AWS_SECRET_ACCESS_KEY, AWS_REGION and AWS_ENDPOINT_URL, or "
                "GOOGLE_APPLICATION_CREDENTIALS."
            )
        return ObjectPath.named(found[1].lower(), found[2])
    if _URL.match(name):
        raise DataError(
            f"{without_secrets(name)} is a URL, and gpucf takes only paths, s3:// and gs://. "
            "Use a local file."
        )
    return Path(name)


def without_secrets(text: str) -> str:
    """With no password or query in any URL."""
    return re.sub(
        r"[a-zA-Z]\w+:/\S+",
        lambda url: _SECRETS.sub(lambda m: "?..." if m[1] is None else f"{m[1]}...@", url[0]),
        text,
    )


def is_same(one: PathLike, other: PathLike) -> bool:
    return located(one).resolve() == located(other).resolve()


def version_of_status(status: os.stat_result) -> tuple[object, ...]:
    if not stat.S_ISREG(status.st_mode):
        return ()
    # A writer can put the time of modification back, but not that of the last change.
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def version_of(path: Location) -> tuple[object, ...]:
    """Differs once the file has been written to or replaced."""
    return path.version() if isinstance(path, ObjectPath) else version_of_status(path.stat())


def matching(pattern: Location) -> list[Location]:
    if isinstance(pattern, ObjectPath):
        return list(pattern.matches())
    return list(map(Path, glob.glob(str(pattern), recursive=True)))  # noqa: PTH207


def files_below(folder: Location, leave_out: re.Pattern[str]) -> dict[str, Location]:
    """By their names within `folder`. Subfolders that match `leave_out` need not be entered."""
    if isinstance(folder, ObjectPath):
        return {name: one for name, one in folder.listing().items() if one.is_file()}

    def fail(error: OSError) -> None:
        raise error

    files: list[Path] = []
    for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        folders[:] = [name for name in folders if not leave_out.match(name)]
        files += [Path(parent, name) for name in names]
    return {str(file.relative_to(folder)): file for file in files}
