"""Which options go with which algorithm."""

from collections.abc import Collection
from typing import Any

from gpucf.algorithms import ALGORITHMS, options_class
from gpucf.errors import OptionError
from gpucf.options.declare import declared, flag

AUTO, FOR_CLICKS, FOR_VALUES = "auto", "als", "fpsgd"


def option_names(algorithm: str) -> set[str]:
    return {field.name for field in declared(options_class(algorithm))}


def algorithms_ending_with(algorithm: str) -> list[str]:
    """The order in which to merge their options, so that a shared one gets `algorithm`'s rule."""
    return sorted(ALGORITHMS, key=lambda name: name == algorithm)


def likeliest_algorithm(given: Collection[str]) -> str:
    """Before the data is known: FPSGD, unless only ALS has these options."""
    is_for_clicks = _takes(FOR_CLICKS, given) and not _takes(FOR_VALUES, given)
    return FOR_CLICKS if is_for_clicks else FOR_VALUES


def algorithm_for_clicks(given: Collection[str]) -> str:
    """ALS, if it has these options.

    `regularization` has another scale in each algorithm. It is taken as FPSGD's, unless it comes
    with an option that only ALS has.
    """
    if "regularization" in given:
        return likeliest_algorithm(given)
    return FOR_CLICKS if _takes(FOR_CLICKS, given) else FOR_VALUES


def _takes(algorithm: str, given: Collection[str]) -> bool:
    return option_names(algorithm).issuperset(given)


def check_options(algorithm: str, given: dict[str, Any]) -> None:
    if strays := given.keys() - option_names(algorithm):
        stray = min(strays)
        owner = next((name for name in ALGORITHMS if stray in option_names(name)), None)
        if owner is None:
            raise OptionError(f"{stray} is not an option of any algorithm.")
        raise OptionError(
            f"{flag(stray if given[stray] is not False else 'no_' + stray)} is an option of "
            f"{owner}, not of {algorithm}. Leave it out, or add --algorithm {owner}."
        )
    options_class(algorithm)(**given)
