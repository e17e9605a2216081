"""Accounts for where a run's time goes."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter


class Stopwatch:
    """Sums seconds by name. Compilation and inner sections are taken out of the outer one."""

    def __init__(
        self,
        compile_clock: Callable[[], float],
        synchronize: Callable[[], None] = lambda: None,
        waiting_clock: Callable[[], float] = lambda: 0.0,
    ) -> None:
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self.waiting: defaultdict[str, float] = defaultdict(float)  # of those, for other ranks
        self._waiting_clock, self._waited = waiting_clock, waiting_clock()
        self._compile_clock, self._synchronize = compile_clock, synchronize
        self._open: list[str] = []
        self._then, self._compiled = perf_counter(), compile_clock()
        self._began = self._then

    def total(self) -> float:
        return perf_counter() - self._began

    @contextmanager
    def section(self, name: str) -> Iterator[None]:
        self._settle()
        self._open.append(name)
        try:
            yield
            self._settle()
        finally:
            self._open.pop()

    def _settle(self) -> None:
        self._synchronize()
        now, compiled, waited = perf_counter(), self._compile_clock(), self._waiting_clock()
        if self._open:
            compiling = min(compiled - self._compiled, now - self._then)
            self.seconds["compile"] += compiling
            self.seconds[self._open[-1]] += now - self._then - compiling
            self.waiting[self._open[-1]] += waited - self._waited
        self._then, self._compiled, self._waited = now, compiled, waited
