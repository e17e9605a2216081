"""`gpucf convert`."""

import argparse
import logging
from pathlib import Path

from gpucf.cli.flags import add_flags, given
from gpucf.errors import OptionError
from gpucf.files import check_writable
from gpucf.options.declare import declared
from gpucf.options.reading import ReadOptions
from gpucf.options.running import RunOptions

log = logging.getLogger("gpucf")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] INPUT... OUTPUT"
    parser.add_argument(
        "paths",
        nargs="+",
        metavar="INPUT... OUTPUT",
        help="ratings (files, folders, globs or -) and a .parquet file; or a model and a text file",
    )
    parser.add_argument("-o", "--output", help="the output, instead of the last path")
    add_flags(parser, RunOptions, skip={field.name for field in declared(RunOptions)} - {"threads"})
    add_flags(parser, ReadOptions, "reading")


def run(arguments: argparse.Namespace) -> None:
    reading, threads = given(arguments, ReadOptions), given(arguments, RunOptions).get("threads")
    *inputs, output = [*arguments.paths, arguments.output] if arguments.output else arguments.paths
    if not inputs:
        raise OptionError(f"Name the output too, as in `gpucf convert {output} ratings.parquet`.")
    check_writable(output)
    # A shell's pattern with no output after it would make the last input the output.
    existing = Path(output).is_file()
    if (
        existing
        and not arguments.output
        and {Path(p).suffix for p in inputs} == {Path(output).suffix}
    ):
        raise OptionError(f"{output} exists, and looks like an input. To replace it, use --output.")

    from gpucf.data.reading import read_ratings
    from gpucf.data.sources import find_sources
    from gpucf.data.writing import write_parquet
    from gpucf.models.loading import is_model_file, load

    sources = find_sources(inputs)
    if existing and any(source.path and source.path.samefile(output) for source in sources):
        raise OptionError(f"{output} is also an input. Choose another name for the output.")
    if len(sources) == 1 and Path(inputs[0]).is_file() and is_model_file(inputs[0]):
        if Path(output).suffix.lower() in (".parquet", ".npz"):
            raise OptionError(f"{inputs[0]} is a model, which becomes text. Name a .txt output.")
        model = load(inputs[0])
        if not hasattr(model, "export_libmf"):
            raise OptionError(f"{inputs[0]} is no FPSGD model, and only those have LIBMF's form.")
        model.export_libmf(output)
        log.info("Wrote %s, a model in LIBMF's form.", output)
        return
    if Path(output).suffix.lower() not in (".parquet", ".pq"):
        raise OptionError(f"Ratings become Parquet: the output must end in .parquet, not {output}.")
    ratings = read_ratings(inputs, threads=threads, **reading)
    write_parquet(ratings, output)
    noun = "ratings" if ratings.has_values else "clicks"
    log.info("Wrote %s %s to %s.", f"{len(ratings):,}", noun, output)
