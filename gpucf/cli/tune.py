"""`gpucf tune`."""

import argparse
import json
import logging

import gpucf
from gpucf.cli.config import config_text, write_config
from gpucf.cli.flags import add_flags, given, options_of
from gpucf.cli.model_flags import add_model_flags, make_model, model_options
from gpucf.cli.output import check_output
from gpucf.options.reading import ReadOptions
from gpucf.options.running import DeviceOptions
from gpucf.options.splitting import HoldOutOptions
from gpucf.options.training import TuneOptions

log = logging.getLogger("gpucf")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("ratings", nargs="+", help="files, folders, globs or -")
    parser.add_argument("--output", metavar="FILE", help="the TOML file (default: standard output)")
    parser.add_argument("--json", action="store_true", help="print every trial, as one object")
    parser.add_argument(
        "--validation", metavar="FILE", help="ratings that judge a trial (default: a slice)"
    )
    add_flags(parser, HoldOutOptions)
    add_flags(parser, TuneOptions)
    add_flags(parser, DeviceOptions)
    add_flags(parser, ReadOptions, "reading")
    add_model_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    options, running = model_options(arguments), given(arguments, DeviceOptions)
    limits, held_out = given(arguments, TuneOptions), given(arguments, HoldOutOptions)
    reading = options_of(arguments, ReadOptions)
    check_output(arguments.output, *arguments.ratings, arguments.validation)

    model = make_model(arguments.algorithm, options, running)
    tuned = gpucf.tune(
        model,
        arguments.ratings,
        validation=arguments.validation,
        fixed=options,
        read_options=reading,
        **held_out,
        **limits,
    )
    log.info(
        "The best validation %s is %.4f, against %.4f with the options as given.",
        tuned.metric,
        tuned.score,
        tuned.default_score,
    )
    config = {"algorithm": tuned.algorithm, **tuned.options}
    if arguments.output:
        write_config(arguments.output, config)
    if arguments.json:
        print(json.dumps(tuned._asdict()))
    elif not arguments.output:
        print(config_text(config), end="")
