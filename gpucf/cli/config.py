"""The TOML file that `tune` writes and `train --config` reads: option names and their values."""

import argparse
import difflib
import json
import tomllib
from typing import Any

from gpucf.algorithms import ALGORITHMS, options_class
from gpucf.errors import GpucfError, OptionError
from gpucf.io.locations import PathLike, located
from gpucf.io.outputs import replacing
from gpucf.options.choosing import AUTO, FOR_VALUES
from gpucf.options.declare import declared, one_of
from gpucf.options.reading import ReadOptions
from gpucf.options.running import RunOptions
from gpucf.options.splitting import HoldOutOptions


def apply_config(arguments: argparse.Namespace, path: PathLike) -> None:
    """Give `arguments` the file's value for every option that has no flag on the command line."""
    try:
        with located(path).open("rb") as file:
            values = tomllib.loads(file.read().decode("utf-8-sig"))
    except GpucfError:
        raise
    except (OSError, ValueError) as error:
        raise OptionError(f"Cannot read the config file {path}: {error}.") from error
    if not values:
        raise OptionError(
            f"The config file {path} sets no option, as if writing it had failed. Write it again, "
            "or leave out --config to train with the defaults."
        )
    if arguments.algorithm == AUTO:
        arguments.algorithm = None
    chosen = arguments.algorithm or values.get("algorithm")
    chosen = FOR_VALUES if chosen in (None, AUTO) else chosen
    # Of an option that several algorithms share, the chosen one's rule comes last, and so counts.
    algorithms = [
        options_class(name) for name in sorted(ALGORITHMS, key=lambda name: name == chosen)
    ]
    groups = HoldOutOptions, ReadOptions, RunOptions, *algorithms
    rules = {field.name: field.metadata["rule"] for group in groups for field in declared(group)}
    rules["algorithm"] = one_of(AUTO, *ALGORITHMS)
    flags = {name for name, value in vars(arguments).items() if value is not None}
    outranked = flags.union(*(one.also_sets.get(name, ()) for one in algorithms for name in flags))
    if {"test", "test_from"} & flags:
        outranked |= {"test_size", "split", "test_from"}
    elif {"test_size", "split"} & flags:
        split = getattr(arguments, "split", None)
        outranked |= {"test_size"} if split == "last" else set()
        outranked |= {"test_from"} if "test_size" in flags or split != "time" else set()
    if values.get("algorithm") not in (None, AUTO, arguments.algorithm) and "algorithm" in flags:
        raise OptionError(
            f"{path} is for {values['algorithm']}. Leave out --algorithm, or --config."
        )
    for key, value in values.items():
        name = key.replace("-", "_")
        if name not in rules:
            guess = "".join(
                f" Did you mean {n}?" for n in difflib.get_close_matches(name, rules, 1)
            )
            raise OptionError(f'{path}: "{key}" is not an option of training.{guess}')
        try:
            value = rules[name].check(name, value)
        except OptionError as error:
            raise OptionError(f"{path}: {error}") from error
        if name not in outranked:
            setattr(arguments, name, value)


def config_text(values: dict[str, Any]) -> str:
    # JSON spells these numbers, switches and names as TOML does.
    return "".join(f"{name} = {json.dumps(value)}\n" for name, value in values.items())


def write_config(path: PathLike, values: dict[str, Any]) -> None:
    with replacing(path) as file:
        file.write(config_text(values).encode())
