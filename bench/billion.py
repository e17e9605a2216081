"""Ten copies of a shape, each with users of its own, against one. The commands get no options."""

import json
from pathlib import Path

import numpy as np
from pyarrow import parquet

import gpucf
from bench.datasets import SHAPES, Dataset, write_text
from bench.harness import GPUCF, Bench, Finished, run_command

COPIES = 10


def run(bench: Bench) -> None:
    model, lists = bench.scratch / "model.npz", bench.scratch / "lists.parquet"

    def command(*words: object) -> Finished:
        return run_command(*GPUCF, *words, "--device", "cpu", "--threads", bench.threads)

    for dataset in bench.datasets("netflix"):
        files = _copies(dataset)
        command("train", dataset.text("test"), "--output", model)  # to compile
        one, ten = (
            command("train", *some, "--output", model, "--json") for some in (files[:1], files)
        )
        summary = json.loads(ten.stdout)
        name = f"{summary['ratings']:,} ratings"
        bench.record(
            f"{name}: train", ten.seconds, "s", f"{COPIES} times one", COPIES * one.seconds
        )
        bench.record(f"{name}: train, peak", ten.peak_gb, "GB")
        for part, seconds in summary["seconds"].items():
            bench.record(f"{name}: of that, {part}", seconds, "s")
        listed = command("recommend", model, "--output", lists)
        rows = parquet.read_metadata(lists).num_rows
        bench.record(f"{name}: recommend, {rows:,} rows", listed.seconds, "s")
        bench.record(f"{name}: recommend, peak", listed.peak_gb, "GB")
        users, items, values = dataset.triples("test")
        last = users + (COPIES - 1) * SHAPES[dataset.name].users
        errors = gpucf.load(model, seen=False).predict(last, items) - values
        bench.record(f"{name}: RMSE of the last copy", float(np.sqrt(np.mean(errors**2))), "")


def _copies(dataset: Dataset) -> list[Path]:
    users, items, values = dataset.triples()
    files = [dataset.folder / f"copy-{copy}.txt" for copy in range(COPIES)]
    for copy, path in enumerate(files):
        if not path.exists():
            write_text(path, (users + copy * SHAPES[dataset.name].users, items, values))
    return files
