"""`gpucf train`."""

import argparse
import json
import logging
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any

from gpucf.algorithm_names import ALGORITHMS
from gpucf.cli.flags import add_flags, given
from gpucf.cli.progress import epoch_display
from gpucf.declare import declared, flag
from gpucf.errors import OptionError
from gpucf.files import check_writable
from gpucf.options import HoldOutOptions, TrainingOptions
from gpucf.read_options import ReadOptions
from gpucf.run_options import RunOptions

if TYPE_CHECKING:
    from gpucf.data.ratings import Ratings

log = logging.getLogger("gpucf")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "ratings", nargs="*", help="files, folders, globs or - (default: a synthetic demo)"
    )
    parser.add_argument("--algorithm", choices=ALGORITHMS, default="fpsgd")
    parser.add_argument("--output", metavar="MODEL", help="where to save the model")
    parser.add_argument(
        "--no-seen", action="store_true", help="leave who rated what out of the model file"
    )
    parser.add_argument("--json", action="store_true", help="print the summary as one object")
    add_flags(parser, TrainingOptions)
    add_flags(parser, RunOptions)
    parser.add_argument("--validation", metavar="FILE", help="ratings that decide when to stop")
    parser.add_argument("--test", metavar="FILE", help="ratings that are only scored")
    add_flags(parser, HoldOutOptions)
    add_flags(parser, ReadOptions, "reading")
    common = {field.name for field in declared(TrainingOptions)}
    for name, algorithm in ALGORITHMS.items():
        add_flags(parser, algorithm.options, name, skip=common)


def run(arguments: argparse.Namespace) -> None:
    began = perf_counter()
    options = _model_options(arguments) | given(arguments, RunOptions)
    held_out = given(arguments, HoldOutOptions)
    reading = given(arguments, ReadOptions) | {"threads": options.get("threads")}
    if arguments.output:
        _check_output(arguments)

    from gpucf import runtime
    from gpucf.data.reading import read_ratings
    from gpucf.jit.compiler import compile_seconds
    from gpucf.models.loading import model_class
    from gpucf.stopwatch import Stopwatch

    model = model_class(arguments.algorithm)(**options)
    runtime.pick_backend(model)  # a missing GPU is reported before a long read
    stopwatch = Stopwatch(compile_seconds)
    with stopwatch.section("read"):
        for part in ("validation", "test"):
            if getattr(arguments, part) is not None:
                held_out[part] = read_ratings(getattr(arguments, part), **reading)
        if arguments.ratings:
            ratings = read_ratings(arguments.ratings, **reading)
        else:
            ratings = _demo(options.get("threads"))
            held_out = held_out or {"test_size": 0.1}
    with epoch_display() as show:
        model.fit(ratings, on_epoch=show, **held_out)
    del ratings, held_out

    seconds = model.summary["seconds"]
    for name, spent in stopwatch.seconds.items():
        seconds[name] += spent
    seconds["total"] = perf_counter() - began
    if arguments.output:
        model.save(arguments.output, seen=not arguments.no_seen)
        log.info("Saved the model to %s.", arguments.output)
    seconds["save"] = perf_counter() - began - seconds["total"]
    seconds["total"] += seconds["save"]
    summary = {"algorithm": model.algorithm, **model.summary, "synthetic": not arguments.ratings}
    print(json.dumps(summary) if arguments.json else _in_words(summary))


def _model_options(arguments: argparse.Namespace) -> dict[str, Any]:
    options = given(arguments, ALGORITHMS[arguments.algorithm].options)
    for name, algorithm in ALGORITHMS.items():
        for stray in given(arguments, algorithm.options).keys() - options.keys():
            raise OptionError(
                f"{flag(stray)} is an option of {name}, not of {arguments.algorithm}. "
                f"Leave it out, or add --algorithm {name}."
            )
    return options


def _check_output(arguments: argparse.Namespace) -> None:
    check_writable(arguments.output)
    inputs = (*arguments.ratings, arguments.validation, arguments.test)
    if Path(arguments.output).resolve() in {Path(name).resolve() for name in inputs if name}:
        raise OptionError(f"--output {arguments.output} is also an input. Choose another name.")


def _demo(threads: int | None) -> "Ratings":
    from gpucf.data.synthetic import demo_ratings

    log.info("No ratings file was given, so this is a demo on built-in synthetic data.")
    return demo_ratings(threads)


def _in_words(summary: dict[str, Any]) -> str:
    lines = [
        f"{summary['algorithm']}: {summary['ratings']:,} {'synthetic ' * summary['synthetic']}"
        f"ratings, {summary['users']:,} users, {summary['items']:,} items; {summary['epochs']} "
        f"epochs on {summary['device']} in {summary['seconds']['total']:.2f} s"
    ]
    for key, value in summary.items():
        if key.startswith("test_"):
            metric = key.removeprefix("test_")
            lines.append(
                f"test {metric} {value:.4f} (baseline {summary[f'baseline_{metric}']:.4f})"
            )
    return "\n".join(lines)
