import contextlib
import errno
import json

import numpy as np
import pytest

import gpucf
from gpucf.errors import ModelFileError, OutputError
from gpucf.trained import archive as model_file
from gpucf.trained.model_file import to_file
from tests.fpsgd.test_training import fpsgd
from tests.planted import planted


@pytest.fixture(scope="module")
def model():
    return fpsgd(epochs=2).fit(planted(users=6, items=5, density=0.9), test_size=0.2)


def contents(model):
    header, arrays = to_file(model.trained)
    return json.loads(json.dumps(header)), arrays, model.options


def test_a_model_loads_whole_and_holds_no_pickle(model, tmp_path):
    model.save(tmp_path / "model")
    np.testing.assert_equal(contents(gpucf.load(tmp_path / "model")), contents(model))
    with np.load(tmp_path / "model", allow_pickle=False) as archive:
        assert all(archive[name].dtype.kind in "iuf" for name in archive)


def test_a_file_cut_or_damaged_anywhere_is_refused_or_loads_unchanged(model, tmp_path):
    path = tmp_path / "model.npz"
    model.save(path)
    whole, expected = path.read_bytes(), contents(model)
    for place in range(0, len(whole), 23):
        path.write_bytes(whole[:place])
        with pytest.raises(ModelFileError):
            gpucf.load(path)
        path.write_bytes(
            whole[:place] + bytes([whole[place] ^ 1 << place % 8]) + whole[place + 1 :]
        )
        with contextlib.suppress(ModelFileError):
            np.testing.assert_equal(contents(gpucf.load(path)), expected)


def test_missing_foreign_and_newer_files_are_refused(model, tmp_path, monkeypatch):
    with pytest.raises(ModelFileError, match="No such file"):
        gpucf.load(tmp_path / "absent.npz")
    np.savez(tmp_path / "foreign.npz", weights=np.ones(3))
    with pytest.raises(ModelFileError, match="not a gpucf model"):
        gpucf.load(tmp_path / "foreign.npz")
    with monkeypatch.context() as later:
        later.setattr(model_file, "FORMAT_VERSION", model_file.FORMAT_VERSION + 1)
        model.save(tmp_path / "newer.npz")
    with pytest.raises(ModelFileError, match="Upgrade gpucf"):
        gpucf.load(tmp_path / "newer.npz")


def test_a_full_disk_leaves_the_old_file_and_no_litter(model, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "model.npz").write_bytes(b"old")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OutputError, match="No space"):
        model.save(tmp_path / "model.npz")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_saving_keeps_a_link_and_the_permissions(model, tmp_path):
    (tmp_path / "real.npz").touch(mode=0o600)
    (tmp_path / "link.npz").symlink_to("real.npz")
    model.save(tmp_path / "link.npz")
    assert (tmp_path / "link.npz").is_symlink()
    assert (tmp_path / "real.npz").stat().st_mode & 0o777 == 0o600
    assert gpucf.load(tmp_path / "real.npz").options == model.options
