"""The flags that choose an algorithm and set its options."""

import argparse
from typing import Any

from gpucf.algorithms import ALGORITHMS, options_class
from gpucf.cli.flags import add_flags, given
from gpucf.errors import OptionError
from gpucf.options.declare import Options, declared, flag
from gpucf.options.training import TrainingOptions

DEFAULT_ALGORITHM = "fpsgd"


def add_model_flags(parser: argparse.ArgumentParser) -> None:
    # No default here, so that a config file can tell that the flag was not given.
    parser.add_argument("--algorithm", choices=ALGORITHMS, help=f"(default: {DEFAULT_ALGORITHM})")
    add_flags(parser, TrainingOptions)
    added = _names(TrainingOptions)
    for name in ALGORITHMS:  # an option that several share is listed under the first
        add_flags(parser, options_class(name), name, skip=added)
        added |= _names(options_class(name))


def model_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The chosen algorithm's options that were given. Settles `arguments.algorithm` too."""
    chosen = arguments.algorithm = arguments.algorithm or DEFAULT_ALGORITHM
    options = given(arguments, options_class(chosen))
    for name in ALGORITHMS:
        for stray in _names(options_class(name)) & vars(arguments).keys() - options.keys():
            raise OptionError(
                f"{flag(stray)} is an option of {name}, not of {chosen}. "
                f"Leave it out, or add --algorithm {name}."
            )
    return options


def _names(options: type[Options]) -> set[str]:
    return {field.name for field in declared(options)}
