"""`gpucf predict`."""

import argparse

from gpucf.cli.flags import add_flags, given
from gpucf.cli.tables import add_output_flags, check_output, write_table
from gpucf.options.reading import ReadOptions
from gpucf.options.running import DeviceOptions

PIECE = 1 << 20  # lines


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a model file")
    parser.add_argument("pairs", nargs="+", help="users and items: files, folders, globs or -")
    add_output_flags(parser)
    add_flags(parser, DeviceOptions)
    add_flags(parser, ReadOptions, "reading", skip={"duplicates", "missing", "decimal"})


def run(arguments: argparse.Namespace) -> None:
    running, reading = given(arguments, DeviceOptions), given(arguments, ReadOptions)
    check_output(arguments.output, arguments.model, *arguments.pairs)

    from gpucf import runtime
    from gpucf.cli.opening import open_model
    from gpucf.data.reading import read_pairs

    model = open_model(arguments.model, running, seen=False)
    threads = runtime.pick_threads(model)
    users, items = read_pairs(arguments.pairs, threads=threads, **reading)
    columns = {"user": users, "item": items, "prediction": model.predict(users, items)}
    pieces = (
        {name: column[start : start + PIECE] for name, column in columns.items()}
        for start in range(0, max(len(users), 1), PIECE)
    )
    write_table(pieces, arguments.output, arguments.verbatim, threads)
