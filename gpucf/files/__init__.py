"""Writes files so that a crash, a full disk or another writer never harms what was there."""

from gpucf.files.outputs import PathLike as PathLike
from gpucf.files.outputs import check_writable as check_writable
from gpucf.files.outputs import replacing as replacing
from gpucf.files.outputs import taking_turn as taking_turn
