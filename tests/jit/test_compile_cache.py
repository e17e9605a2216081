"""The compile cache is never stale, and no fault of it stops a run."""

import importlib
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import pytest

import gpucf
from gpucf.jit import cache_files
from gpucf.jit.kernel_cache import cache_root

SOURCES = {
    "base": "BASE = 1\n",
    "limits": """
from enum import IntEnum
from typing import NamedTuple
import numpy as np
from toy.base import BASE

SCALE, OFFSET, DEFAULT, INNER, EMITTED = BASE * 10, 200, 3000, 40000, 500000
TABLE = np.array([0, 6000000])
Kind = IntEnum("Kind", {"ONE": 70000000})
Pair = NamedTuple("Pair", [("left", int), ("right", int)])
""",
    "helpers": """
from numba import types
from numba.extending import intrinsic
from gpucf.jit.compiler import helper
from gpucf.jit.compiler import kernel
from toy.limits import DEFAULT, EMITTED, INNER

@helper
def add(x, y=DEFAULT):
    return x + y

@kernel
def inner():
    return INNER

@intrinsic
def emitted(_):
    return types.int64(), lambda context, *_: context.get_constant(types.int64, EMITTED)
""",
    "kernels": """
from gpucf.jit.compiler import kernel
from toy import limits
from toy.helpers import add, emitted, inner
from toy.limits import SCALE, TABLE, Kind

@kernel
def total(pair):
    return add(pair.left) + SCALE + limits.OFFSET + inner() + emitted() + TABLE[1] + Kind.ONE.value

@kernel
def double(x):
    return 2 * x
""",
}
TOTAL = 76543211


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """A package of kernels, and a cache of its own."""
    (folder := tmp_path / "toy").mkdir()
    for name, text in SOURCES.items():
        (folder / f"{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    yield folder
    forget()


def forget():
    for name in [name for name in sys.modules if name.partition(".")[0] == "toy"]:
        del sys.modules[name]


def imported():
    """The kernels as a new process has them: not compiled yet."""
    forget()
    return importlib.import_module("toy.kernels")


def compiles():
    kernels = imported()
    assert kernels.double(21) == 42
    return not kernels.double.stats.cache_hits


@pytest.mark.parametrize(
    ("module", "old", "new", "change"),
    [
        ("base", "1", "2", 10),
        ("limits", " 200,", " 300,", 100),
        ("limits", " 3000,", " 4000,", 1000),
        ("limits", " 40000,", " 50000,", 10000),
        ("limits", " 500000", " 600000", 100000),
        ("limits", "6000000]", "7000000]", 1000000),
        ("limits", "70000000}", "80000000}", 10000000),
        ("limits", '("left", int), ("right", int)', '("right", int), ("left", int)', 1),
        ("helpers", "x + y", "x + y + 5", 5),
    ],
)
def test_an_edit_to_anything_that_a_kernel_uses_is_noticed(toy, module, old, new, change):
    def total():
        kernels = imported()
        return kernels.total(kernels.limits.Pair(1, 2))

    assert total() == TOTAL and compiles()
    (toy / f"{module}.py").write_text(SOURCES[module].replace(old, new))
    assert total() == TOTAL + change
    assert not compiles()  # the other kernel uses none of it


def test_another_process_finds_the_products_kernels():
    code = """
import gpucf
from gpucf.jit.compiler import event
from tests.planted import FACTORS, planted
with event.install_recorder("numba:compile") as compiled:
    for model in gpucf.FPSGD(factors=FACTORS), gpucf.CoClustering():
        model.epochs, model.device = 1, "cpu"
        model.fit(planted()).recommend_from([1], [3])
print(len(compiled.buffer))
"""
    root = Path(gpucf.__file__).parents[1]
    counts = [subprocess.check_output([sys.executable, "-c", code], cwd=root) for _ in range(2)]
    assert int(counts[1]) == 0


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: bytes(len(data)),
        lambda data: data.replace(b"\x7fELF", b"\x7fELG"),
        lambda data: data[:-99] + bytes([data[-99] ^ 1]) + data[-98:],
    ],
    ids=["emptied", "cut short", "zeroed", "machine code altered", "one bit"],
)
def test_a_damaged_entry_is_compiled_again_and_heals(toy, damage):
    assert compiles()
    (entry,) = cache_root().iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [compiles(), compiles()] == [True, False]


def test_a_full_disk_only_costs_time_and_leaves_no_litter(toy):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        assert compiles()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(cache_root().iterdir())


def test_a_folder_that_is_deleted_during_a_run_comes_back_private(toy):
    kernels, private = imported(), cache_root().parent
    shutil.rmtree(private)
    assert kernels.double(21) == 42
    assert not private.stat().st_mode & 0o077
    assert not compiles()


def test_with_no_writable_folder_left_kernels_still_run(toy, monkeypatch):
    kernels, blocked = imported(), toy / "base.py"  # nobody can make a folder inside a file
    shutil.rmtree(private := cache_root().parent)
    private.touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(blocked))
    monkeypatch.setenv("TMPDIR", str(blocked))
    monkeypatch.setattr("gpucf.jit.cache_files.TEMPORARY_FOLDERS", ())
    assert cache_root() is None
    assert kernels.double(21) == 42


def test_the_entries_unused_for_longest_make_room(tmp_path, monkeypatch):
    monkeypatch.setattr(cache_files, "MOST_BYTES", 2500)
    for time, name in enumerate(["used", "unused"]):
        cache_files.write_entry(tmp_path / name, bytes(1000))
        os.utime(tmp_path / name, (time, time))
    assert cache_files.read_entry(tmp_path / "used") == bytes(1000)
    cache_files.write_entry(tmp_path / "new", bytes(1000))
    assert {path.name for path in tmp_path.iterdir()} == {"used", "new"}
