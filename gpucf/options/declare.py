"""Declares options, so that a Python option and its flag share a name, a default and a check.

The command line builds its flags from these declarations: import nothing heavy here.
"""

import dataclasses
import math
import numbers
from collections.abc import Callable
from typing import Any, Self

from gpucf.errors import OptionError


@dataclasses.dataclass(frozen=True)
class Rule:
    """What an option may hold, and how a flag's text becomes such a value."""

    expected: str
    accepts: Callable[[Any], bool]
    parse: Callable[[str], Any] = str
    normalise: Callable[[Any], Any] = lambda value: value
    metavar: str | None = None

    def check(self, name: str, value: Any) -> Any:
        if not self.accepts(value):
            raise OptionError(f"{spelled(name)} must be {self.expected}, not {value!r}.")
        return self.normalise(value)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def spelled(name: str) -> str:
    """An option's name, for a message that Python and command-line users both read."""
    return f"{name} ({flag(name)})"


def _is_a(value: Any, kind: type) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


def whole(least: int, most: int) -> Rule:
    return Rule(
        f"a whole number from {least:,} to {most:,}",
        lambda value: _is_a(value, numbers.Integral) and least <= value <= most,
        parse=int,
        normalise=int,
        metavar="N",
    )


def number(expected: str, accepts: Callable[[float], bool]) -> Rule:
    return Rule(
        expected,
        lambda value: _is_a(value, numbers.Real) and math.isfinite(value) and accepts(value),
        parse=float,
        normalise=float,
        metavar="X",
    )


def one_of(*choices: str) -> Rule:
    return Rule(
        "one of " + ", ".join(choices),
        lambda value: isinstance(value, str) and value in choices,
        metavar="|".join(choices),
    )


POSITIVE = number("a number above 0", lambda value: value > 0)
NOT_NEGATIVE = number("a number of 0 or more", lambda value: value >= 0)
FRACTION = number("a fraction between 0 and 1, such as 0.1", lambda value: 0 < value < 1)
SWITCH = Rule("True or False", lambda value: isinstance(value, bool))


def option(default: Any, rule: Rule, description: str) -> Any:
    """A field of an `Options` class. With a default of None, None is allowed too."""
    return dataclasses.field(default=default, metadata={"rule": rule, "description": description})


def declared(options: Any) -> list[dataclasses.Field[Any]]:
    """The options of an `Options` class or instance."""
    return [field for field in dataclasses.fields(options) if "rule" in field.metadata]


@dataclasses.dataclass(kw_only=True, eq=False)
class Options:
    """Base of every group of options. A value is checked whenever it is set."""

    def __setattr__(self, name: str, value: Any) -> None:
        field = self.__dataclass_fields__.get(name)
        if field and "rule" in field.metadata and not (value is None and field.default is None):
            value = field.metadata["rule"].check(name, value)
        super().__setattr__(name, value)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's keywords and their values. scikit-learn's `deep` has no effect."""
        return {one.name: getattr(self, one.name) for one in dataclasses.fields(self) if one.init}

    def set_params(self, **options: Any) -> Self:
        """Set all of these options or, if one is refused, none. What was learnt stays."""
        names = self.get_params()
        for name in options:
            if name not in names:
                raise OptionError(
                    f"{name} is not an option of {type(self).__name__}. "
                    f"Choose from {', '.join(sorted(names))}."
                )
        checked = dataclasses.replace(self, **options)
        for name in options:
            setattr(self, name, getattr(checked, name))
        return self

    def __sklearn_clone__(self) -> Self:
        """Untrained, with the same options. A deep copy, the default, fails on a communicator."""
        options = self.get_params().items()
        return type(self)(**{n: v.copy() if isinstance(v, dict) else v for n, v in options})
