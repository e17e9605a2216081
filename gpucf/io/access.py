"""Who may use a file, so that its successor can be given the same."""

import os
import stat
from contextlib import suppress
from typing import NamedTuple

ACL = "system.posix_acl_access"


class Access(NamedTuple):
    owner: int
    group: int
    mode: int
    acl: bytes | None

    @classmethod
    def of(cls, path: str | os.PathLike[str]) -> "Access | None":
        """None unless `path` is an ordinary file."""
        try:
            status = os.stat(path)  # noqa: PTH116
        except OSError:
            return None
        if not stat.S_ISREG(status.st_mode):
            return None
        acl = None
        with suppress(OSError, AttributeError):  # it has none, or the system has no such thing
            acl = os.getxattr(path, ACL)
        return cls(status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode), acl)

    def give_to(self, descriptor: int) -> None:
        """Raises PermissionError if this process may not give a file that owner or group.

        A teammate may take over a file that its group shares, since nobody's rights then change.
        """
        status = os.fstat(descriptor)
        if (status.st_uid, status.st_gid) != (self.owner, self.group):
            try:
                os.fchown(descriptor, self.owner, self.group)
            except PermissionError:
                if self.mode & 0o660 != 0o660:
                    raise
                os.fchown(descriptor, -1, self.group)
        if stat.S_IMODE(status.st_mode) != self.mode:
            os.fchmod(descriptor, self.mode)
        if self.acl:
            os.setxattr(descriptor, ACL, self.acl)

    def give_to_copy(self, descriptor: int) -> None:
        """A copy may stay with whoever makes it, but must not be open to anyone new."""
        try:
            self.give_to(descriptor)
        except OSError:
            everyone = self.mode & 0o007
            with suppress(OSError):  # a file system without modes
                os.fchmod(descriptor, 0o600 | everyone << 3 | everyone)
