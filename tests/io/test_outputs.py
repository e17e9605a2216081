import errno
import os
import signal
import subprocess
import sys

import pytest

import gpucf
from gpucf.errors import OutputError
from gpucf.io import outputs
from gpucf.io.outputs import replacing
from tests.planted import FACTORS, planted_triples, write_csv
from tests.trained_models import held_out, trained

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")


def access(path):
    status = path.stat()
    return status.st_uid, status.st_gid, status.st_mode & 0o777


def shell(line, folder):
    line = line.replace("gpucf", f"{sys.executable} -m gpucf")
    return subprocess.run(["bash", "-c", line], cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize("name", ["/dev/stdout", "/dev/fd/1", "/proc/self/fd/1", "link"])
def test_a_stream_that_the_shell_opened_is_added_to(tmp_path, name):
    (tmp_path / "link").symlink_to("/dev/stdout")
    script = f"""
from gpucf.io.outputs import replacing
with replacing({str(tmp_path / name)!r}) as file:
    file.write(b"new ")
"""
    with (tmp_path / "all.csv").open("wb", buffering=0) as file:
        file.write(b"before ")
        subprocess.run([sys.executable, "-c", script], stdout=file, check=True)
        file.write(b"after")
    assert (tmp_path / "all.csv").read_text() == "before new after"


def test_tables_and_models_can_go_to_a_file_that_is_opened_for_appending(command, saved, tmp_path):
    (tmp_path / "all.csv").write_text("old\n")
    with (tmp_path / "all.csv").open("a") as table, (tmp_path / "copy").open("a") as copy:
        command("recommend", saved, "--user", 1, "--output", f"/dev/fd/{table.fileno()}")
        trained().save(f"/dev/fd/{copy.fileno()}")
    assert (tmp_path / "all.csv").read_text().startswith("old\nuser,item,score,rank,prediction\n1,")
    assert len(gpucf.load(tmp_path / "copy").user_ids) == 300


@as_root
def test_a_replaced_file_keeps_its_owner_and_mode(saved):
    os.chown(saved, 1234, 5678)
    saved.chmod(0o440)
    trained().save(saved)
    gpucf.update_file(saved, held_out())
    assert access(saved) == (1234, 5678, 0o440)


def test_what_is_made_from_a_private_model_is_private(command, saved, tmp_path):
    saved.chmod(0o600)
    today = write_csv(tmp_path / "today.csv", *held_out().to_arrays())
    command("update", saved, today, "--output", tmp_path / "live.npz")
    command("convert", saved, tmp_path / "model.txt")
    gpucf.load(saved).update(held_out()).save(tmp_path / "other.npz")
    command(
        "train",
        today,
        "--factors",
        FACTORS,
        "--warm-start",
        saved,
        "--output",
        tmp_path / "warm.npz",
    )
    names = "live.npz", "model.txt", "other.npz", "warm.npz"
    assert {access(tmp_path / name) for name in names} == {access(saved)}


@as_root
def test_a_file_whose_owner_cannot_be_kept_is_refused_before_the_work(command, saved, monkeypatch):
    def refuse(*_):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    os.chown(saved, 1234, 5678)
    saved.chmod(0o660)
    monkeypatch.setattr("os.fchown", refuse)
    status, _, errors = command("train", "absent.csv", "--output", saved)
    assert (status, "keep its owner and group (1234:5678)" in errors) == (1, True)
    gpucf.load(saved).save(saved.with_name("copy.npz"))
    assert access(saved.with_name("copy.npz"))[2] == 0o600


def test_a_mounted_file_is_refused_before_the_work(command, tmp_path, monkeypatch):
    output, mounts = tmp_path / "my model.npz", tmp_path / "mountinfo"
    output.touch()
    mounts.write_text(f"9 8 0:1 /a {tmp_path}/my\\040model.npz rw - ext4 /dev/sda rw\n")
    monkeypatch.setattr(outputs, "MOUNTS", mounts)
    status, _, errors = command("train", "absent.csv", "--output", output)
    assert (status, "Mount its folder" in errors) == (1, True)


@pytest.mark.parametrize("redirection", ["2>&1 | true", "2>&- >&-", "2>/dev/full"])
def test_a_model_is_saved_though_nobody_reads_the_notes(tmp_path, redirection):
    write_csv(tmp_path / "ratings.csv", *planted_triples())
    words = f"gpucf train ratings.csv --factors {FACTORS} --epochs 2 --device cpu --output m.npz"
    assert shell(f"{words} {redirection}", tmp_path).returncode == 0
    assert gpucf.load(tmp_path / "m.npz").summary["epochs"] == 2


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_writer_that_is_ended_leaves_no_litter_to_build_up(tmp_path, ending):
    path = tmp_path / "top.csv"
    path.write_text("old")
    script = f"""
import signal
from gpucf.io.outputs import replacing
signal.signal(signal.SIGHUP, signal.SIG_DFL)
with replacing({str(path)!r}) as file:
    file.write(b"half")
    signal.raise_signal({int(ending)})
"""
    for _ in range(2):
        assert subprocess.run([sys.executable, "-c", script]).returncode == -ending
    assert path.read_text() == "old"
    assert len(list(tmp_path.iterdir())) == (2 if ending == signal.SIGKILL else 1)
    with replacing(path) as file:
        file.write(b"new")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["new"]


def test_old_drafts_of_other_files_go_unless_they_are_being_written(tmp_path):
    (tmp_path / ".gpucf-abandoned.tmp").touch()
    with replacing(tmp_path / "slow"):
        for draft in tmp_path.iterdir():
            os.utime(draft, (0, 0))
        with replacing(tmp_path / "quick"):
            pass
    assert sorted(file.name for file in tmp_path.iterdir()) == ["quick", "slow"]


def test_a_file_system_without_locks_can_be_written_to(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", unsupported)
    with replacing(tmp_path / "out") as file:
        file.write(b"new")
    assert (tmp_path / "out").read_text() == "new"


def test_the_output_is_not_blamed_for_another_file(tmp_path):
    with pytest.raises(FileNotFoundError) as caught, replacing(tmp_path / "out"):
        (tmp_path / "absent").read_text()
    assert not isinstance(caught.value, OutputError)


@as_root
def test_a_teammate_may_replace_a_file_that_the_group_shares(saved, monkeypatch):
    def as_teammate(descriptor, owner, group, fchown=os.fchown):
        if owner != -1:
            raise PermissionError(errno.EPERM, "Operation not permitted")
        fchown(descriptor, owner, group)

    os.chown(saved, 1234, 5678)
    saved.chmod(0o660)
    monkeypatch.setattr("os.fchown", as_teammate)
    trained().save(saved)
    assert access(saved) == (0, 5678, 0o660)
    os.chown(saved, 1234, 5678)
    saved.chmod(0o640)
    with pytest.raises(OutputError, match="keep its owner"):
        trained().save(saved)
