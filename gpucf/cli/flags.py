"""Flags from option declarations, and options from parsed flags."""

import argparse
from collections.abc import Callable, Container
from typing import Any

import gpucf
from gpucf.options.declare import SWITCH, Options, Rule, declared, flag
from gpucf.options.running import DeviceOptions


def _parser_of(rule: Rule) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        try:
            return rule.parse(text)
        except ValueError:
            return text  # the option's own check refuses it, and says what it takes

    return parse


def add_flags(
    parser: argparse.ArgumentParser,
    options: type[Options],
    title: str | None = None,
    skip: Container[str] = (),
) -> None:
    """Add a flag for each option. One that is not given stays out of the parsed arguments."""
    group = parser.add_argument_group(title) if title else parser
    for field in declared(options):
        if field.name in skip:
            continue
        rule, description = field.metadata["rule"], field.metadata["description"].replace("%", "%%")
        name, shape = flag(field.name), {}
        if rule is not SWITCH:
            shape = {"type": _parser_of(rule), "metavar": rule.metavar}
            if field.default is not None:
                description += f" (default: {field.default})"
        elif field.default:
            name, shape = flag(f"no_{field.name}"), {"action": "store_false"}
            description = f"do not {description}"
        else:
            shape = {"action": "store_true"}
        group.add_argument(
            name, dest=field.name, default=argparse.SUPPRESS, help=description, **shape
        )


def given(arguments: argparse.Namespace, options: type[Options]) -> dict[str, Any]:
    """The flags of `options` that were given, checked, as keyword arguments."""
    names = {field.name for field in declared(options)}
    values = {name: value for name, value in vars(arguments).items() if name in names}
    options(**values)
    return values


def open_model(arguments: argparse.Namespace, seen: bool) -> "gpucf.Model[Any]":
    """A GPU that was asked for and is missing is reported now, even if the job needs none."""
    model = gpucf.load(arguments.model, seen=seen, **given(arguments, DeviceOptions))
    gpucf.check_device(model.device)
    return model
