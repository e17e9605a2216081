"""The flags and the checks of a command that writes a table."""

import argparse

from gpucf.errors import OptionError
from gpucf.io.locations import PathLike, is_same
from gpucf.io.outputs import check_writable


def file_or_stdout(name: str) -> str | None:
    return None if name == "-" else name


def add_output_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--output",
        metavar="FILE",
        type=file_or_stdout,
        help="CSV, or what the name says: .parquet, .gz, .bz2 or .xz (default: CSV to stdout)",
    )
    parser.add_argument(
        "--verbatim",
        action="store_true",
        help="in CSV, put no ' before text that a spreadsheet would run as a formula",
    )


def check_output(output: PathLike | None, *inputs: PathLike | None) -> None:
    """Fail before the work if `output` cannot be written, or would replace an input."""
    if output is None:
        return
    check_writable(output)
    if any(is_same(output, name) for name in inputs if name):
        raise OptionError(f"--output {output} is also an input. Choose another name.")
