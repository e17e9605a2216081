"""The option of every algorithm whose lists can follow what is being chosen now."""

from dataclasses import dataclass

from gpucf.options.declare import POSITIVE, Options, Rule, option

HALF_LIFE = Rule(
    "a number of days above 0, or none",
    lambda value: value == "none" if isinstance(value, str) else POSITIVE.accepts(value),
    parse=lambda text: text if text == "none" else float(text),
    normalise=lambda value: value if value == "none" else float(value),
    metavar="DAYS|none",
)


@dataclass(kw_only=True, eq=False)
class TrendOptions(Options):
    half_life: float | str | None = option(
        None, HALF_LIFE, "how fast past clicks fade from the lists (default: chosen from the times)"
    )
