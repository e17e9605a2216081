"""Reading, beside the bare typed read of the library that does the parsing.

The bare read only parses: it neither numbers the ids nor sorts the ratings.
"""

import gzip
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, json, parquet

from bench.datasets import COLUMNS, Dataset, write_text
from bench.harness import Bench, best_seconds, run_command, seconds
from gpucf import Ratings, read_ratings

OTHER_FORMS: dict[str, Callable[[bytes], bytes]] = {
    "::": lambda data: data.replace(b" ", b"::"),
    "runs of spaces": lambda data: data.replace(b" ", b"  "),
    "decimal commas": lambda data: data.replace(b" ", b";").replace(b"\n", b",0\n"),
    "quotes": lambda data: b'"' + data.replace(b" ", b'","').replace(b"\n", b'"\n"')[:-1],
    "gzip": partial(gzip.compress, compresslevel=1),
}
LARGEST_REWRITTEN = 500e6  # bytes; the other forms are made in memory
REVIEW = r"It came a day late, but the 12\" model fits well.\nI would buy it again, at this price."
READ = "import gpucf, sys; gpucf.read_ratings(sys.argv[1], threads=int(sys.argv[2]))"


def bare_read(path: Path, id_type: pa.DataType) -> pa.Table:
    return csv.read_csv(
        path,
        csv.ReadOptions(column_names=COLUMNS),
        csv.ParseOptions(delimiter=" "),
        csv.ConvertOptions(column_types={"user": id_type, "item": id_type, "rating": pa.float32()}),
    )


def with_text_ids(dataset: Dataset, path: Path) -> Path:
    *ids, values = dataset.triples()
    users, items = (
        pc.binary_join_element_wise(name, pa.array(column).cast("string"), "_")
        for name, column in zip("ui", ids, strict=True)
    )
    return write_text(path, (users, items, values))


def as_json_lines(dataset: Dataset, path: Path, text: str) -> Path:
    users, items, values = (pa.array(column).cast("string") for column in dataset.triples())
    parts = '{"user_id": "u', users, '", "asin": "B', items, '", "stars": ', values
    lines = pc.binary_join_element_wise(*parts, f', "text": "{text}"}}\n', "")
    offsets, data = lines.buffers()[1:]
    path.write_bytes(data[: np.frombuffer(offsets, np.int32)[len(lines)]])
    return path


def run(bench: Bench) -> None:
    pa.set_cpu_count(bench.threads)
    for dataset in bench.datasets("ml10m", "netflix"):
        time_files(bench, dataset)
        time_arrays(bench, dataset)


def time_files(bench: Bench, dataset: Dataset) -> None:
    clean, other = dataset.text(), bench.scratch / "ratings"
    read = partial(read_ratings, threads=bench.threads)

    def compare(form: str, path: Path, bare: Callable[[], object]) -> None:
        ours, theirs = best_seconds(partial(read, path), bare, rounds=2)
        bench.record(f"{dataset.name}: {form}", ours, "s", "Arrow's bare read", theirs)

    compare("clean text", clean, partial(bare_read, clean, pa.int64()))
    finished = run_command(sys.executable, "-c", READ, clean, bench.threads)
    bench.record(f"{dataset.name}: clean text, peak memory", finished.peak_gb, "GB")
    compare("text ids", with_text_ids(dataset, other), partial(bare_read, other, pa.string()))
    parquet.write_table(pa.table(list(dataset.triples()), COLUMNS), other)
    compare("Parquet", other, partial(parquet.read_table, other))
    if clean.stat().st_size > LARGEST_REWRITTEN:
        return
    for form, text in ("JSON Lines", ""), ("JSON Lines of reviews", REVIEW):
        compare(form, as_json_lines(dataset, other, text), partial(json.read_json, other))
        finished = run_command(sys.executable, "-c", READ, other, bench.threads)
        bench.record(f"{dataset.name}: {form}, peak memory", finished.peak_gb, "GB")
    for form, rewrite in OTHER_FORMS.items():
        other.write_bytes(rewrite(clean.read_bytes()))
        bench.record(f"{dataset.name}: {form}", seconds(partial(read, other)), "s")


def time_arrays(bench: Bench, dataset: Dataset) -> None:
    build = partial(Ratings.from_arrays, *dataset.triples(), threads=bench.threads)
    times = best_seconds(build, partial(build().split, threads=bench.threads), rounds=2)
    for measure, spent in zip(("from_arrays", "a random split"), times, strict=True):
        bench.record(f"{dataset.name}: {measure}", spent, "s")
