import numpy as np
import pandas as pd
import pytest

from gpucf import Ratings, read_ratings
from gpucf.io.shares import read_own_share, settle
from gpucf.options.reading import ReadOptions
from tests.data.helpers import triples
from tests.ranks.threads import run_ranks


def on_ranks(source, **options):
    chosen = ReadOptions(**options)
    return run_ranks(
        3,
        lambda comm: (
            settle(read_own_share(source, chosen, comm, 1), chosen.duplicates, comm, 1).ratings
        ),
    )


@pytest.fixture(params=["csv", "parquet", "feather", "npz", "pandas", "polars", "ranks"])
def load(request, tmp_path):
    """Takes a header and rows, and gives the triples and the times (or None) that are read."""

    def parts(frame, options):
        form, path = request.param, tmp_path / "ratings"
        if form == "pandas":
            return [Ratings.from_frame(frame, **options)]
        if form == "polars":
            import polars as pl  # only here: bench/gpu_check.py collects tests without it

            return [Ratings.from_frame(pl.LazyFrame(frame.to_dict("list")), **options)]
        if form == "ranks":
            path.mkdir(exist_ok=True)
            for at, rows in enumerate(np.array_split(np.arange(len(frame)), min(3, len(frame)))):
                frame.iloc[rows].to_parquet(path / f"part-{at}", index=False)
            return on_ranks(path, **options)
        with path.open("wb") as file:
            if form == "npz":
                np.savez(file, **frame.to_dict("list"))
            elif form == "csv":
                frame.to_csv(file, index=False)
            else:
                getattr(frame, f"to_{form}")(file)
        return [read_ratings(path, **options)]

    def load(header, rows, **options):
        found = parts(pd.DataFrame(rows, columns=header.split(",")), options)
        times = [part.timestamps for part in found if part.timestamps is not None]
        rows = [row for part in found for row in triples(part)]
        return rows, np.concatenate(times).tolist() if times else None

    return load
