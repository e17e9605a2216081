"""`gpucf convert`."""

import argparse
from pathlib import Path

import gpucf
from gpucf.cli.flags import add_flags, add_one_flag, options_of
from gpucf.errors import OptionError
from gpucf.io.locations import located
from gpucf.options.reading import ReadOptions
from gpucf.options.running import DeviceOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] INPUT... OUTPUT"
    parser.add_argument(
        "paths",
        nargs="+",
        metavar="INPUT... OUTPUT",
        help="ratings (files, folders, globs or -) and a .parquet file; or a model and a text file",
    )
    parser.add_argument("-o", "--output", help="the output, instead of the last path")
    add_one_flag(parser, DeviceOptions, "threads")
    add_flags(parser, ReadOptions, "reading")


def run(arguments: argparse.Namespace) -> None:
    reading = options_of(arguments, ReadOptions)
    threads = options_of(arguments, DeviceOptions).threads
    *inputs, output = [*arguments.paths, arguments.output] if arguments.output else arguments.paths
    if not inputs:
        raise OptionError(f"Name the output too, as in `gpucf convert {output} ratings.parquet`.")
    # A shell's pattern with no output after it would make the last input the output.
    if (
        located(output).is_file()
        and not arguments.output
        and {Path(p).suffix for p in inputs} == {located(output).suffix}
    ):
        raise OptionError(f"{output} exists, and looks like an input. To replace it, use --output.")

    gpucf.convert(inputs, output, read_options=reading, threads=threads)
