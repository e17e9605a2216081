import os

import pytest

from gpucf import resources
from gpucf.jit import cache_files
from gpucf.jit.cache_files import private_cache_folder


@pytest.fixture
def container(tmp_path, monkeypatch):
    def lay_out(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    monkeypatch.setattr(resources, "PROC", tmp_path / "proc")
    monkeypatch.setattr(resources, "CGROUP_ROOT", tmp_path / "cgroup")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    lay_out({"proc/meminfo": "MemTotal: 9000000 kB\nMemAvailable: 8000000 kB\n"})
    return lay_out


def test_cgroup_v2_limits_of_an_ancestor_count(container):
    container({
        "proc/self/cgroup": "0::/pod/job\n",
        "cgroup/pod/job/cpu.max": "max 100000\n",
        "cgroup/pod/cpu.max": "350000 100000\n",
        "cgroup/pod/memory.max": "5000\n",
        "cgroup/pod/memory.stat": "anon 1000\nfile 3000\n",
    })  # fmt: skip
    assert (resources.usable_cores(), resources.free_memory()) == (3, 4000)


def test_cgroup_v1_limits_count(container):
    container({
        "proc/self/cgroup": "4:cpu,cpuacct:/docker/abc\n3:memory:/docker/abc\n",
        "cgroup/cpu,cpuacct/cpu.cfs_quota_us": "50000\n",
        "cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
        "cgroup/memory/memory.limit_in_bytes": "7000\n",
        "cgroup/memory/memory.stat": "total_rss 500\n",
    })  # fmt: skip
    assert (resources.usable_cores(), resources.free_memory()) == (1, 6500)


def test_with_no_limits_the_host_counts(container):
    assert (resources.usable_cores(), resources.free_memory()) == (64, 8_192_000_000)


def test_the_compile_cache_avoids_folders_that_are_unusable_or_open_to_others(
    tmp_path, monkeypatch
):
    (tmp_path / "home").touch()  # not a folder, so nothing can be made in it even by root
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(cache_files, "TEMPORARY_FOLDERS", ())
    folder = private_cache_folder("numba")
    assert folder.parent.parent == tmp_path
    folder.parent.chmod(0o777)
    assert private_cache_folder("numba") is None


def test_under_a_read_only_root_the_compile_cache_stays_out_of_the_data(tmp_path, monkeypatch):
    (blocked := tmp_path / "root").touch()
    (data := tmp_path / "data").mkdir()
    monkeypatch.chdir(data)
    monkeypatch.setattr("tempfile.tempdir", str(data))  # what tempfile settles for there
    monkeypatch.setattr(cache_files, "TEMPORARY_FOLDERS", [str(blocked)])
    for folder in (str(blocked), ".", "cache"):
        monkeypatch.setenv("XDG_CACHE_HOME", folder)
        monkeypatch.setenv("TMPDIR", folder)
        assert private_cache_folder("numba") is None
    assert not list(data.iterdir())
