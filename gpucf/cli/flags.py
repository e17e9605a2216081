"""Flags from option declarations, and options from parsed flags."""

import argparse
from collections.abc import Container
from contextlib import suppress
from typing import Any

import gpucf
from gpucf.errors import OptionError
from gpucf.options.declare import SWITCH, Options, declared, flag
from gpucf.options.running import DeviceOptions


class _Unparsed(str):
    """A flag's text. Algorithms may share a flag and not its rule, so it is parsed later."""


def add_flags(
    parser: argparse.ArgumentParser,
    options: type[Options],
    title: str | None = None,
    skip: Container[str] = (),
    notes: dict[str, str] | None = None,
) -> None:
    """Add a flag for each option. One that is not given stays out of the parsed arguments."""
    group = parser.add_argument_group(title) if title else parser
    for field in declared(options):
        if field.name in skip:
            continue
        rule, description = field.metadata["rule"], field.metadata["description"].replace("%", "%%")
        name, shape = flag(field.name), {}
        if rule is not SWITCH:
            shape = {"type": _Unparsed, "metavar": rule.metavar}
            if field.default is not None:
                description += f" (default: {field.default})"
        elif field.default:
            name, shape = flag(f"no_{field.name}"), {"action": "store_false"}
            description = f"do not {description}"
        else:
            shape = {"action": "store_true"}
        description += (notes or {}).get(field.name, "")
        group.add_argument(
            name, dest=field.name, default=argparse.SUPPRESS, help=description, **shape
        )


def add_one_flag(parser: argparse.ArgumentParser, options: type[Options], name: str) -> None:
    add_flags(parser, options, skip={field.name for field in declared(options)} - {name})


def options_of[Group: Options](arguments: argparse.Namespace, options: type[Group]) -> Group:
    """A group of options, from the flags that were given and the defaults of the others."""
    return options(**parsed(arguments, options))


def given(arguments: argparse.Namespace, options: type[Options]) -> dict[str, Any]:
    """The flags of `options` that were given, checked, as keyword arguments."""
    values = parsed(arguments, options)
    options(**values)  # raises if one is refused
    return values


def parsed(arguments: argparse.Namespace, options: type[Options]) -> dict[str, Any]:
    """As `given`, but not yet checked."""
    values = {}
    for field in declared(options):
        if field.name in arguments:
            value = getattr(arguments, field.name)
            if isinstance(value, _Unparsed):
                value = str(value)
                with suppress(ValueError):  # the option's check refuses it, and says what it takes
                    value = field.metadata["rule"].parse(value)
            values[field.name] = value
    return values


def refuse_gpu(arguments: argparse.Namespace) -> None:
    """For a command that has no work for a GPU: `--device cuda` must never use the CPU instead."""
    if options_of(arguments, DeviceOptions).device.startswith("cuda"):
        raise OptionError("This command always runs on the CPU. Leave out --device.")


def open_model(arguments: argparse.Namespace, seen: bool) -> "gpucf.Model[Any]":
    """A GPU that was asked for and is missing is reported now, even if the job needs none."""
    model = gpucf.load(arguments.model, seen=seen, **given(arguments, DeviceOptions))
    gpucf.check_device(model.device)
    return model


def add_feature_flags(parser: argparse.ArgumentParser) -> None:
    for side, examples in ("item", "genres, tags or prices"), ("user", "countries or ages"):
        words = f"a table with a row for each {side}, and columns such as {examples}"
        parser.add_argument(f"--{side}-features", metavar="FILE", help=words)


def feature_files(arguments: argparse.Namespace) -> dict[str, Any]:
    """The feature tables that were given, as keyword arguments of `fit` and `update`."""
    files = {name: getattr(arguments, name) for name in ("item_features", "user_features")}
    return {name: path for name, path in files.items() if path is not None}
