"""Held-out accuracy with no options, on real ratings that the caller supplies."""

from functools import partial

import gpucf
from bench.harness import Bench

MODELS = {
    "FPSGD": gpucf.FPSGD,
    "FPSGD without choices": partial(gpucf.FPSGD, choices=False),
    "co-clustering": partial(gpucf.CoClustering, choices=False),  # its choices only make lists
}


def run(bench: Bench) -> None:
    if not bench.real:
        bench.skip("it needs --real, with folders that each hold train.txt and test.txt")
    for folder in bench.real:
        train, test = (gpucf.read_ratings(folder / f"{part}.txt") for part in ("train", "test"))
        for name, kind in MODELS.items():
            summary = kind(device="cpu", threads=bench.threads).fit(train, test=test).summary
            scores = summary["test_rmse"], "RMSE", "biases", summary["baseline_rmse"]
            bench.record(f"{folder.name}, {name}", *scores)
            bench.record("  fit", summary["seconds"]["total"], "s")
        if (table := folder / "items.csv").exists():
            model = gpucf.FPSGD(device="cpu", threads=bench.threads)
            summary = model.fit(train, test=test, item_features=table).summary
            bench.record(f"{folder.name}, FPSGD with features", summary["test_rmse"], "RMSE")
        train, test = (gpucf.Ratings.from_arrays(*part.to_arrays()[:2]) for part in (train, test))
        summary = gpucf.FPSGD(device="cpu", threads=bench.threads).fit(train, test=test).summary
        for name, key in {"FPSGD": "test", "popularity": "baseline"}.items():
            bench.record(
                f"{folder.name} as clicks, {name}", summary[f"{key}_precision_at_10"], "P@10"
            )
