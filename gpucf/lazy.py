"""Attributes that are computed on first use."""

import functools
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeVar

Value = TypeVar("Value")


class cached_property(functools.cached_property[Value]):
    """As in Python 3.12, with no lock: two threads may both compute the value.

    Python 3.11 has one lock for all instances. A fork while it is held would hang the child.
    """

    def __init__(self, function: Callable[[Any], Value]) -> None:
        super().__init__(function)
        self.lock = nullcontext()
