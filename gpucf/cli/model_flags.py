"""The flags that choose an algorithm and set its options."""

import argparse
from typing import Any

from gpucf.cli.flags import add_flags, given
from gpucf.errors import OptionError
from gpucf.options.algorithms import ALGORITHMS
from gpucf.options.declare import declared, flag
from gpucf.options.training import TrainingOptions

DEFAULT_ALGORITHM = "fpsgd"


def add_model_flags(parser: argparse.ArgumentParser) -> None:
    # No default here, so that a config file can tell that the flag was not given.
    parser.add_argument("--algorithm", choices=ALGORITHMS, help=f"(default: {DEFAULT_ALGORITHM})")
    add_flags(parser, TrainingOptions)
    common = {field.name for field in declared(TrainingOptions)}
    for name, algorithm in ALGORITHMS.items():
        add_flags(parser, algorithm.options, name, skip=common)


def model_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The chosen algorithm's options that were given. Settles `arguments.algorithm` too."""
    chosen = arguments.algorithm = arguments.algorithm or DEFAULT_ALGORITHM
    options = given(arguments, ALGORITHMS[chosen].options)
    for name, algorithm in ALGORITHMS.items():
        for stray in given(arguments, algorithm.options).keys() - options.keys():
            raise OptionError(
                f"{flag(stray)} is an option of {name}, not of {chosen}. "
                f"Leave it out, or add --algorithm {name}."
            )
    return options
