"""Turns ratings into Parquet, or a model into LIBMF's form."""

import logging
from typing import Any

from gpucf.errors import OptionError
from gpucf.io.locations import PathLike, is_same, located
from gpucf.io.outputs import check_writable
from gpucf.io.reading import read_ratings
from gpucf.io.sources import find_sources
from gpucf.io.writing import write_parquet
from gpucf.loading import load
from gpucf.options.reading import ReadOptions
from gpucf.trained.model_file import is_model_file

log = logging.getLogger("gpucf")


def convert(
    inputs: Any,
    output: PathLike,
    *,
    read_options: ReadOptions | None = None,
    threads: int | None = None,
) -> None:
    """Write ratings, given as for `read_ratings`, to Parquet; or an FPSGD model's file as text."""
    check_writable(output)
    sources = find_sources(inputs)
    if any(source.path and is_same(source.path, output) for source in sources):
        raise OptionError(f"{output} is also an input. Choose another name for the output.")
    path = sources[0].path
    if len(sources) == 1 and path and is_model_file(path):
        if located(output).suffix.lower() in (".parquet", ".npz"):
            raise OptionError(f"{path} is a model, which becomes text. Name a .txt output.")
        model = load(path)
        if not hasattr(model, "export_libmf"):
            raise OptionError(f"{path} is no FPSGD model, and only those have LIBMF's form.")
        model.export_libmf(output)
        log.info("Wrote %s, a model in LIBMF's form.", output)
        return
    if located(output).suffix.lower() not in (".parquet", ".pq"):
        raise OptionError(f"Ratings become Parquet: the output must end in .parquet, not {output}.")
    ratings = read_ratings(inputs, threads=threads, **vars(read_options or ReadOptions()))
    write_parquet(ratings, output)
    if ratings.events is not None:
        log.warning("The events are saved as counts. Train on them with --algorithm als.")
    if ratings.repeats:
        log.info("Duplicates are merged, so a split by time can no longer part them.")
    noun = "ratings" if ratings.has_values else "clicks"
    log.info("Wrote %s %s to %s.", f"{len(ratings):,}", noun, output)
