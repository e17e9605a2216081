import re
from pathlib import Path

import numpy as np
import pytest

import gpucf
from gpucf.errors import DataError, OptionError
from tests.trained_models import trained

MANUAL = Path(__file__).parents[2] / "docs/using-a-model.md"


@pytest.mark.parametrize("by", ["auto", "prediction"])
def test_faiss_finds_the_lists_as_the_manual_shows(kind, by, command, tmp_path, monkeypatch):
    pytest.importorskip("faiss")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("gpucf.serving.exporting.BATCH_NUMBERS", 1000)
    model, found = trained(kind), {}
    model.save("model.npz")
    assert command("export", "model.npz", "--output", "vectors", "--by", by)[0] == 0
    exec(re.search(r"import faiss.*?(?=```)", MANUAL.read_text(), re.S)[0], found)

    users, items = found["users"], found["items"]
    assert users.id.tolist() == model.user_ids[model.trained.user_counts > 0].tolist()
    listed = model.recommend(users.id, include_seen=True, by=by)[0]
    products = np.stack(users.vector) @ np.stack(items.vector).T
    own = np.take_along_axis(products, np.searchsorted(items.id, listed), axis=1)
    np.testing.assert_allclose(own, found["scores"], atol=2e-5)  # ties may come in any order
    assert (found["best"] == listed).mean() > 0.95


def test_a_private_model_gives_private_vectors(command, saved, tmp_path):
    saved.chmod(0o600)
    gpucf.load(saved).export_vectors(tmp_path)
    assert (tmp_path / "users.parquet").stat().st_mode & 0o777 == 0o600
    assert "Name a folder" in command("export", saved, "--output", saved)[2]


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_lists_come_as_a_frame(library):
    frame = gpucf.to_frame(trained().stream_recommendations([3, 4], n=2), library)
    assert type(frame).__module__.startswith(library)
    np.testing.assert_equal(np.asarray(frame["item"]), trained().recommend([3, 4], n=2)[0].ravel())


def test_a_frame_needs_a_stream_and_a_library():
    with pytest.raises(DataError, match="stream_recommendations"):
        gpucf.to_frame(trained().recommend(3))
    with pytest.raises(OptionError, match="pandas"):
        gpucf.to_frame([], "excel")
