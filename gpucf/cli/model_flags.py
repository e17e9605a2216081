"""The flags that choose an algorithm and set its options."""

import argparse
from typing import Any

import gpucf
from gpucf.algorithms import ALGORITHMS, model_class, options_class
from gpucf.cli.flags import add_flags, parsed
from gpucf.options.choosing import (
    AUTO,
    FOR_CLICKS,
    FOR_VALUES,
    algorithms_ending_with,
    check_options,
    likeliest_algorithm,
    option_names,
)
from gpucf.options.declare import declared
from gpucf.options.training import ValueOptions


def add_model_flags(parser: argparse.ArgumentParser) -> None:
    # No default here, so that a config file can tell that the flag was not given.
    parser.add_argument(
        "--algorithm",
        choices=[AUTO, *ALGORITHMS],
        help=f"(default: {AUTO}, which is {FOR_CLICKS} for clicks and {FOR_VALUES} for values. It "
        f"follows --warm-start, and is {FOR_VALUES} with --regularization, --no-choices or an "
        "option that is its alone)",
    )
    add_flags(parser, ValueOptions)
    added = {field.name for field in declared(ValueOptions)}
    for name in ALGORITHMS:  # an option that several share is listed under the first
        add_flags(parser, options_class(name), name, skip=added, notes=_shared_notes(name))
        added |= option_names(name)


def _shared_notes(algorithm: str) -> dict[str, str]:
    """What the other algorithms say of the options that they declare too."""
    notes = dict.fromkeys(option_names(algorithm), "")
    for other in ALGORITHMS:
        if other == algorithm:
            continue
        for field in declared(options_class(other)):
            if field.name in notes:
                notes[field.name] += f". With {other}: {field.metadata['description']}"
    return notes


def model_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The algorithms' options that were given. Settles `arguments.algorithm` too."""
    chosen = arguments.algorithm = arguments.algorithm or AUTO
    likeliest = FOR_VALUES if chosen == AUTO else chosen
    options: dict[str, Any] = {}
    for name in algorithms_ending_with(likeliest):
        options |= parsed(arguments, options_class(name))
    if chosen != AUTO or not getattr(arguments, "warm_start", None):
        check_options(likeliest_algorithm(options) if chosen == AUTO else chosen, options)
    return options


def make_model(
    algorithm: str, options: dict[str, Any], running: dict[str, Any]
) -> "gpucf.Model[Any]":
    if algorithm == AUTO:
        return gpucf.Auto(given=options, **running)
    return model_class(algorithm)(**options, **running)
