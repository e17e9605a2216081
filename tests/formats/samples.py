"""The samples of each released format version, and how they were made. Never rewrite one.

`python -m tests.formats.samples` adds those that the folder of the present version lacks.
"""

import contextlib
import json
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

import gpucf
from gpucf.trained.archive import FORMAT_VERSION
from tests.planted import FACTORS

HERE = Path(__file__).parent
USERS, ITEMS = ["u0", "u7", "u11", "stranger"], [3, 0, 99, 5]


def ratings(users=12, items=9, clicks=False, timed=False):
    cells = [(u, i) for u in range(users) for i in range(items) if (u + 2 * i) % 3]
    return gpucf.Ratings.from_arrays(
        [f"u{user}" for user, _ in cells],
        [item for _, item in cells],
        None if clicks else [1 + (user * item + user) % 5 for user, item in cells],
        timestamps=[86_400 * item for _, item in cells] if timed else None,
    )


def new_ratings():
    """A new user, a new item, and all that one known user could rate, held-out pairs included."""
    pairs = [("a newcomer", 1), ("a newcomer", 2), ("u0", 99), ("u11", 99)]
    pairs += [("u7", item) for item in range(7)]
    return gpucf.Ratings.from_arrays(*zip(*pairs, strict=True), [1 + n % 5 for n in range(11)])


def fpsgd(**options):
    return gpucf.FPSGD(factors=FACTORS, device="cpu", **options)


def coclustering(**options):
    return gpucf.CoClustering(user_clusters=2, item_clusters=3, device="cpu", **options)


def als(**options):
    return gpucf.ALS(factors=FACTORS, device="cpu", **options)


class ModelSample(NamedTuple):
    make: object
    clicks: bool = False
    seen: bool = True
    updated: bool = False
    since: int = 1  # the format version
    features: bool = False
    timed: bool = False
    until: int = FORMAT_VERSION


MODELS = {
    "fpsgd": ModelSample(fpsgd),
    "fpsgd-clicks": ModelSample(fpsgd, clicks=True),
    "fpsgd-no-seen": ModelSample(fpsgd, seen=False),
    "fpsgd-updated": ModelSample(fpsgd, updated=True),
    "fpsgd-no-seen-updated": ModelSample(fpsgd, seen=False, updated=True),
    "coclustering": ModelSample(coclustering),
    "coclustering-no-seen": ModelSample(coclustering, seen=False),
    "coclustering-updated": ModelSample(coclustering, updated=True),
    "als": ModelSample(als, clicks=True, since=2),
    "als-no-seen": ModelSample(als, clicks=True, seen=False, since=2),
    "als-ratings-updated": ModelSample(als, updated=True, since=2),
    "fpsgd-features": ModelSample(fpsgd, updated=True, since=3, features=True),
    "als-trend": ModelSample(partial(als, half_life=2), clicks=True, since=3, timed=True),
    "als-features": ModelSample(als, clicks=True, since=3, features=True),
}


class CheckpointSample(NamedTuple):
    """A job that is stopped during epoch `stopped_in` of `phase`, so has saved those before it."""

    make: object
    phase: str
    epochs: int | None = None
    stopped_in: int = 3
    since: int = 1
    until: int = FORMAT_VERSION

    def fit(self, on_epoch, **options):
        data = ratings() if self.epochs else ratings(40, 24)  # enough to spare a trial's slice
        return self.make(epochs=self.epochs, **options).fit(data, on_epoch=on_epoch)


CHECKPOINTS = {
    "fpsgd": CheckpointSample(fpsgd, "train", epochs=6),
    "fpsgd-in-trial": CheckpointSample(fpsgd, "trial", until=2),
    "fpsgd-after-trial": CheckpointSample(fpsgd, "train", until=2),
    "fpsgd-steered": CheckpointSample(fpsgd, "train", since=3),
    "coclustering": CheckpointSample(coclustering, "train", epochs=6),
    "coclustering-in-trial": CheckpointSample(coclustering, "trial", stopped_in=2),
    "coclustering-after-trial": CheckpointSample(coclustering, "train", stopped_in=1),
    "als": CheckpointSample(als, "train", epochs=6, since=2),
}


def answers(model, seen):
    split = model.trained.split
    return {
        "predictions": model.predict(USERS, ITEMS).tolist(),
        "list": model.recommend("u7", n=3, include_seen=not seen)[0].tolist(),
        "epochs": len(model.history),
        "split": split and list(split),
    }


def write_model(path, sample):
    tables = {}
    if sample.features:
        items, users = [*range(9), 99], [*(f"u{user}" for user in range(12)), "stranger"]
        tables["item_features"] = pa.table({"item": items, "tags": ["a|b", "b|c"] * 5})
        tables["user_features"] = pa.table({"user": users, "age": [20, 30, 40] * 4 + [25]})
    model = sample.make(epochs=6).fit(
        ratings(clicks=sample.clicks, timed=sample.timed), test_size=0.2, **tables
    )
    model.save(path, seen=sample.seen)
    if sample.updated:
        gpucf.load(path).update(new_ratings()).save(path)
    found = answers(gpucf.load(path, device="cpu"), sample.seen)
    path.with_suffix(".json").write_text(json.dumps(found) + "\n")


def write_checkpoint(path, sample):
    def interrupt(epoch):
        if epoch.phase.startswith(sample.phase) and epoch.number == sample.stopped_in:
            raise InterruptedError

    with contextlib.suppress(InterruptedError):
        sample.fit(interrupt, checkpoint=path, checkpoint_interval=0)
    assert path.exists()


def write(folder):
    folder.mkdir(exist_ok=True)
    for samples, suffix, write_one in (
        (MODELS, "npz", write_model),
        (CHECKPOINTS, "checkpoint", write_checkpoint),
    ):
        for name, sample in samples.items():
            if (
                sample.until >= FORMAT_VERSION
                and not (path := folder / f"{name}.{suffix}").exists()
            ):
                write_one(path, sample)


if __name__ == "__main__":
    write(HERE / str(FORMAT_VERSION))
