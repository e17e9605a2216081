import pytest

import gpucf
from gpucf.data.formats import blocks


@pytest.fixture
def write(tmp_path):
    def write(content, name="ratings.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def read(write):
    return lambda content, **options: gpucf.read_ratings(write(content), **options)


@pytest.fixture
def small_blocks(monkeypatch):
    """Makes a file of a few thousand lines span many blocks."""
    monkeypatch.setattr(blocks, "BLOCK", 2000)
