"""The options that say where a job runs. The command line reads these: import nothing heavy."""

import re
from dataclasses import dataclass

from gpucf.declare import Options, Rule, option, whole

DEVICE = Rule(
    "auto, cpu, cuda or cuda:N",
    lambda value: isinstance(value, str) and bool(re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?", value)),
    metavar="auto|cpu|cuda|cuda:N",
)


@dataclass(kw_only=True, eq=False)
class RunOptions(Options):
    """Where the work is done. A model file does not keep these."""

    device: str = option("auto", DEVICE, "auto takes a GPU if one is usable; cuda never falls back")
    threads: int | None = option(None, whole(1, 1024), "CPU threads (default: this job's share)")
