"""Times gpucf beside its peers, in one run and with the same threads."""

import argparse
import json
import tempfile
from importlib import import_module
from pathlib import Path

from bench.datasets import SHAPES
from bench.harness import Bench
from gpucf.resources import usable_cores

# Each is a function that takes a `Bench`, and records what it measures there.
SECTIONS = {
    "updates": "fpsgd:updates",
    "time-to-rmse": "fpsgd:time_to_rmse",
    "whole-command": "fpsgd:whole_command",
    "losses": "fpsgd:losses",
    "accuracy": "accuracy:run",
    "lists": "als:lists",
    "sweeps": "als:sweeps",
    "time-to-ndcg": "als:time_to_ndcg",
    "visitors": "als:visitors",
    "nightly": "nightly:run",
    "thirty-nights": "nightly:thirty_nights",
    "coclustering": "coclustering:run",
    "reading": "reading:run",
    "serving": "serving:run",
    "features": "features:run",
    "billion": "billion:run",
    "ranks": "ranks:run",
    "fpsgd-paper": "fpsgd_paper:run",
    "coclustering-paper": "coclustering_paper:run",
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"{', '.join(SECTIONS)} (default: all)")
    parser.add_argument("--libmf", type=Path, help="the folder with mf-train and mf-predict")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, help="(default: each section's own)")
    parser.add_argument("--factors", nargs="+", type=int, help="(default: each section's own)")
    parser.add_argument("--threads", type=int, default=usable_cores())
    parser.add_argument("--seed", type=int, default=0, help="of the synthetic data")
    parser.add_argument("--real", nargs="+", type=Path, default=[], help="folders of real splits")
    parser.add_argument(
        "--keep", type=Path, help="a folder that keeps generated data for next time"
    )
    parser.add_argument("--json", type=Path, help="also write the results here")
    parser.add_argument("--plots", type=Path, help="a folder for the papers' plots")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"there is no section {unknown.pop()}")

    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(arguments, Path(scratch))
        print(bench.machine)
        for name in arguments.sections or SECTIONS:
            module, function = SECTIONS[name].split(":")
            bench.begin(name)
            getattr(import_module(f"bench.{module}"), function)(bench)
            if arguments.json:
                report = {"machine": bench.machine, "results": bench.results}
                arguments.json.write_text(json.dumps(report, indent=1) + "\n")


if __name__ == "__main__":
    main()
