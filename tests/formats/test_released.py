"""Files that a release wrote must open, whole, in every later one. Never rewrite those here.

`python -m tests.formats.test_released` writes the folder of a new format version.
"""

import contextlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import gpucf
from gpucf.models.model_file import FORMAT_VERSION
from tests.planted import FACTORS

HERE = Path(__file__).parent
VERSIONS = range(1, FORMAT_VERSION + 1)
MODELS = {
    "fpsgd": lambda **more: gpucf.FPSGD(factors=FACTORS, epochs=6, device="cpu", **more),
    "coclustering": lambda **more: gpucf.CoClustering(
        user_clusters=2, item_clusters=3, epochs=6, device="cpu", **more
    ),
}
USERS, ITEMS = ["u0", "u7", "u11", "stranger"], [3, 0, 99, 5]


def ratings():
    cells = [(user, item) for user in range(12) for item in range(9) if (user + 2 * item) % 3]
    return gpucf.Ratings.from_arrays(
        [f"u{user}" for user, _ in cells],
        [item for _, item in cells],
        [1 + (user * item + user) % 5 for user, item in cells],
    )


def answers(model):
    return {
        "predictions": model.predict(USERS, ITEMS).tolist(),
        "list": model.recommend("u7", n=3)[0].tolist(),
        "epochs": len(model.history),
        "split": list(model.knowledge.split),
    }


@pytest.mark.parametrize("algorithm", MODELS)
@pytest.mark.parametrize("version", VERSIONS)
def test_a_released_model_answers_as_it_did_and_can_be_built_on(version, algorithm):
    folder = HERE / str(version)
    model = gpucf.load(folder / f"{algorithm}.npz", device="cpu")
    expected, found = json.loads((folder / f"{algorithm}.json").read_text()), answers(model)
    assert found.pop("predictions") == pytest.approx(expected.pop("predictions"), rel=1e-5)
    assert found == expected
    warm = MODELS[algorithm]().fit(ratings(), warm_start=model)
    model.update(gpucf.Ratings.from_arrays(["new", "new"], [1, 2], [5, 1]))
    assert np.isfinite([*warm.predict(USERS, ITEMS), *model.predict("new", [1, 2])]).all()


@pytest.mark.parametrize("algorithm", MODELS)
@pytest.mark.parametrize("version", VERSIONS)
def test_a_released_checkpoint_is_continued(version, algorithm, tmp_path):
    path = shutil.copy(HERE / str(version) / f"{algorithm}.checkpoint", tmp_path)
    ran = []
    model = MODELS[algorithm](checkpoint=path).fit(ratings(), on_epoch=ran.append)
    assert [epoch.number for epoch in ran] == [3, 4, 5, 6]
    assert len(model.history) == 6


def write(folder):
    def interrupt(epoch):
        if epoch.number == 3:
            raise InterruptedError

    folder.mkdir()
    for name, make in MODELS.items():
        model = make().fit(ratings(), test_size=0.2)
        model.save(folder / f"{name}.npz")
        (folder / f"{name}.json").write_text(json.dumps(answers(model)) + "\n")
        with contextlib.suppress(InterruptedError):
            unfinished = make(checkpoint=folder / f"{name}.checkpoint", checkpoint_interval=0)
            unfinished.fit(ratings(), on_epoch=interrupt)


if __name__ == "__main__":
    write(HERE / str(FORMAT_VERSION))
