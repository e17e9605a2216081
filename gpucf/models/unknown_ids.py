"""Reports ids that a model does not know, and refuses input in which nearly all are such."""

import logging

from gpucf.errors import DataError

log = logging.getLogger("gpucf")
NEARLY_ALL = 0.95
LEAST_EVIDENCE = 20  # pairs; fewer may well all be new


def check_unknown(what: str, pairs: int, users: int, items: int, either: int) -> None:
    """Of `pairs`, these many have an unknown user, an unknown item, and at least one of them."""
    if not either:
        return
    shares = f"{users / pairs:.1%} name an unknown user and {items / pairs:.1%} an unknown item"
    if pairs >= LEAST_EVIDENCE and either >= NEARLY_ALL * pairs and min(users, items) > 0:
        raise DataError(
            f"Nearly all ids are unknown: of the {pairs:,} {what}, {shares}. Are the user and "
            "item columns swapped, or are the ids spelled another way? See columns (--columns)."
        )
    level = logging.WARNING if either > pairs / 2 else logging.INFO
    log.log(level, "Of %s %s, %s; biases alone predict those.", f"{pairs:,}", what, shares)
