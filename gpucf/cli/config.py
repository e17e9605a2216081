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
from gpucf.options.choosing import AUTO, FOR_VALUES, algorithms_ending_with
from gpucf.options.declare import declared, one_of
from gpucf.options.reading import ReadOptions
from gpucf.options.running import RunOptions
from gpucf.options.splitting import HoldOutOptions


def apply_config(arguments: argparse.Namespace, path: PathLike) -> None:
    """Give `arguments` the file's value for every option that has no flag on the command line."""
    values = _read(path)
    if arguments.algorithm == AUTO:
        arguments.algorithm = None
    chosen = arguments.algorithm or values.get("algorithm")
    chosen = FOR_VALUES if chosen in (None, AUTO) else chosen
    algorithms = [options_class(name) for name in algorithms_ending_with(chosen)]
    groups = HoldOutOptions, ReadOptions, RunOptions, *algorithms
    rules = {field.name: field.metadata["rule"] for group in groups for field in declared(group)}
    rules["algorithm"] = one_of(AUTO, *ALGORITHMS)
    flags = {name for name, value in vars(arguments).items() if value is not None}
    overridden = flags | _hold_out_overridden(flags, getattr(arguments, "split", None))
    overridden.update(*(one.also_sets.get(name, ()) for one in algorithms for name in flags))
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
        if name not in overridden:
            setattr(arguments, name, value)


def _read(path: PathLike) -> dict[str, Any]:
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
    return values


def _hold_out_overridden(flags: set[str], split: str | None) -> set[str]:
    """The file's options of holding out that would contradict these flags, and so are ignored."""
    if {"test", "test_from"} & flags:
        return {"test_size", "split", "test_from"}
    overridden = set()
    if split == "last":
        overridden.add("test_size")
    if "test_size" in flags or split not in (None, "time"):
        overridden.add("test_from")
    return overridden


def config_text(values: dict[str, Any]) -> str:
    # JSON spells these numbers, switches and names as TOML does.
    return "".join(f"{name} = {json.dumps(value)}\n" for name, value in values.items())


def write_config(path: PathLike, values: dict[str, Any]) -> None:
    with replacing(path) as file:
        file.write(config_text(values).encode())
