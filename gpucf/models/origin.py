"""What a model in memory remembers of files, so that saving it loses and exposes nothing."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from gpucf.files import PathLike
from gpucf.files.access import Access
from gpucf.models.model_file import stamp_of


@dataclass(frozen=True)
class Origin:
    access: Access | None = None  # of the file that it was loaded from
    stamps: dict[Path, int | None] = field(default_factory=dict)  # as last loaded or saved
    is_updated: bool = False
    checkpoint: tuple[Path, int] | None = None  # holds its training until it is saved

    @classmethod
    def of_file(cls, path: PathLike) -> "Origin":
        return cls(Access.of(path), dict.fromkeys(_names(path), stamp_of(path)))

    def may_replace(self, path: PathLike) -> int | None:
        """The stamp that `path` must have, if any. A model with no update may roll a file back."""
        stamps = (self.stamps[name] for name in _names(path) if name in self.stamps)
        return next(stamps, None) if self.is_updated else None

    def saved(self, path: PathLike, stamp: int | None) -> "Origin":
        return replace(self, stamps=self.stamps | dict.fromkeys(_names(path), stamp))

    def delete_checkpoint(self) -> None:
        if self.checkpoint:
            path, stamp = self.checkpoint
            if stamp_of(path) == stamp:  # and not a later job's
                path.unlink(missing_ok=True)


def _names(path: PathLike) -> tuple[Path, Path]:
    """The name as given counts too, since a model may be published by moving a link."""
    return Path(path).resolve(), Path(path).absolute()
