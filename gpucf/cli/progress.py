"""The table of epochs and, on a terminal, a progress bar under it."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

log = logging.getLogger("gpucf")


class _Table:
    def __init__(self) -> None:
        self._heading = ""

    def add(self, epoch: Any) -> None:
        cells = {"epoch": str(epoch.number)}
        for part in ("train", "validation", "test"):
            for name, value in list(getattr(epoch, part).items())[:1]:
                cells[f"{part} {name}"] = f"{value:.4f}"
        cells["seconds"] = f"{epoch.seconds:.3f}"
        heading = f"{epoch.phase:<12}" + "".join(f"  {name:>10}" for name in cells)
        if heading != self._heading:
            log.info("%s", heading)
            self._heading = heading
        row = (f"  {cell:>{max(len(name), 10)}}" for name, cell in cells.items())
        log.info("%s%s", " " * max(len(epoch.phase), 12), "".join(row))


@contextmanager
def epoch_display() -> Iterator[Callable[[Any], None]]:
    table = _Table()
    if not (sys.stderr.isatty() and log.isEnabledFor(logging.INFO)):
        yield table.add
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("prepare", total=None)

        def show(epoch: Any) -> None:
            table.add(epoch)
            bar.update(task, description=epoch.phase, completed=epoch.number, total=epoch.limit)

        yield show
