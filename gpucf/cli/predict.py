"""`gpucf predict`."""

import argparse

import gpucf
from gpucf.cli.flags import add_flags, open_model, options_of, refuse_gpu
from gpucf.cli.output import add_output_flags, check_output
from gpucf.options.reading import ReadOptions
from gpucf.options.running import DeviceOptions

PIECE = 1 << 20  # lines


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a model file")
    parser.add_argument("pairs", nargs="+", help="users and items: files, folders, globs or -")
    add_output_flags(parser)
    add_flags(parser, DeviceOptions)
    add_flags(parser, ReadOptions, "reading", skip={"duplicates", "missing", "decimal", "events"})


def run(arguments: argparse.Namespace) -> None:
    refuse_gpu(arguments)
    reading = options_of(arguments, ReadOptions)
    check_output(arguments.output, arguments.model, *arguments.pairs)

    model = open_model(arguments, seen=False)
    users, items = gpucf.read_pairs(arguments.pairs, read_options=reading, threads=model.threads)
    columns = {"user": users, "item": items, "prediction": model.predict(users, items)}
    pieces = (
        {name: column[start : start + PIECE] for name, column in columns.items()}
        for start in range(0, max(len(users), 1), PIECE)
    )
    gpucf.write_table(pieces, arguments.output, verbatim=arguments.verbatim, threads=model.threads)
