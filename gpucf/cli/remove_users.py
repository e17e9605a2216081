"""`gpucf remove-users`."""

import argparse
import json
import logging

import gpucf
from gpucf.cli.flags import options_of
from gpucf.cli.lists import add_encoding_flag, add_id_flags, asked_ids
from gpucf.cli.output import check_output
from gpucf.options.reading import ReadOptions

log = logging.getLogger("gpucf")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a model file")
    add_id_flags(parser.add_mutually_exclusive_group(required=True), "user")
    parser.add_argument(
        "--output", metavar="MODEL", required=True, help="where to save; it may be the same file"
    )
    parser.add_argument("--json", action="store_true", help="print the summary as one object")
    add_encoding_flag(parser)


def run(arguments: argparse.Namespace) -> None:
    encoding = options_of(arguments, ReadOptions).encoding
    check_output(arguments.output, arguments.users)

    # The ids come first, so that a slow source keeps no other writer waiting.
    users = asked_ids(arguments, gpucf.load(arguments.model, seen=False), "user", encoding)
    done = gpucf.remove_users(arguments.model, users, arguments.output).summary["removals"][-1]
    log.info("Saved the model to %s.", arguments.output)
    words = ", ".join(f"{count:,} {name}" for name, count in done.items())
    print(json.dumps(done) if arguments.json else f"removed: {words}")
