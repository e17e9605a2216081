"""Times `read_ratings` beside the bare typed read of the library that it parses with.

    python bench/reading.py                     # synthetic ratings, in every form
    python bench/reading.py --file train.txt    # one file of "user item rating" lines

The bare read only parses: it neither numbers the ids nor sorts the ratings.
"""

import argparse
import gzip
import resource
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

import gpucf
from gpucf.resources import usable_cores

NAMES = ["user", "item", "rating"]


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def bare_read(path: Path, id_type: pa.DataType) -> pa.Table:
    return csv.read_csv(
        path,
        csv.ReadOptions(column_names=NAMES),
        csv.ParseOptions(delimiter=" "),
        csv.ConvertOptions(column_types={"user": id_type, "item": id_type, "rating": pa.float32()}),
    )


def write_forms(folder: Path, count: int) -> dict[str, tuple[Path, Callable[[], object]]]:
    """For each form, its file and the bare read to compare with."""
    random = np.random.default_rng(0)
    users, items = random.integers(0, count // 200 + 1, count), random.integers(0, 17_770, count)
    table = pa.table([users, items, random.integers(1, 11, count) / 2], NAMES)
    named = [pc.binary_join_element_wise(n, table[n].cast("string"), "_") for n in NAMES[:2]]
    plain = csv.WriteOptions(include_header=False, delimiter=" ", quoting_style="none")
    clean, text = folder / "clean.txt", folder / "text.txt"
    csv.write_csv(table, clean, plain)
    csv.write_csv(pa.table([*named, table["rating"]], NAMES), text, plain)
    parquet.write_table(table, stored := folder / "ratings.parquet")
    forms = {
        "clean text": (clean, partial(bare_read, clean, pa.int64())),
        "text ids": (text, partial(bare_read, text, pa.string())),
        "Parquet": (stored, partial(parquet.read_table, stored)),
    }
    data = clean.read_bytes()
    others = {
        "::": data.replace(b" ", b"::"),
        "runs of spaces": data.replace(b" ", b"  "),
        "decimal commas": data.replace(b" ", b";").replace(b".", b","),
        "quotes": b'"' + data[:-1].replace(b" ", b'","').replace(b"\n", b'"\n"') + b'"\n',
        "gzip": gzip.compress(data, 1),
    }
    for number, (name, content) in enumerate(others.items()):
        (path := folder / str(number)).write_bytes(content)
        forms[name] = path, forms["clean text"][1]
    return forms


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--file", type=Path)
    parser.add_argument("--text-ids", action="store_true", help="the ids of --file are text")
    parser.add_argument("--ratings", type=int, default=5_000_000)
    parser.add_argument("--threads", type=int, default=usable_cores())
    arguments = parser.parse_args()
    pa.set_cpu_count(arguments.threads)
    read = partial(gpucf.read_ratings, threads=arguments.threads)
    with tempfile.TemporaryDirectory() as folder:
        for path, bare in write_forms(Path(folder), 10_000).values():
            read(path), bare()
        if arguments.file:
            id_type = pa.string() if arguments.text_ids else pa.int64()
            forms = {"the file": (arguments.file, partial(bare_read, arguments.file, id_type))}
        else:
            forms = write_forms(Path(folder), arguments.ratings)
        print(f"{'form':16}{'gpucf s':>9}{'bare s':>9}{'ratio':>7}")
        for name, (path, bare) in forms.items():
            ours = seconds(partial(read, path))
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
            theirs = seconds(bare)
            print(f"{name:16}{ours:9.2f}{theirs:9.2f}{ours / theirs:7.2f}", flush=True)
        if arguments.file:
            print(f"peak memory before the bare read: {peak / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
