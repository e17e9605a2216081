"""`gpucf train`."""

import argparse
import json
import logging
from time import perf_counter
from typing import Any

import gpucf
from gpucf.cli.config import apply_config
from gpucf.cli.flags import add_feature_flags, add_flags, feature_files, given, options_of
from gpucf.cli.model_flags import add_model_flags, make_model, model_options
from gpucf.cli.notes import leave_it_to_rank_zero, same_on_every_rank
from gpucf.cli.progress import epoch_display
from gpucf.errors import OptionError
from gpucf.io.locations import located
from gpucf.options.declare import flag
from gpucf.options.reading import ReadOptions
from gpucf.options.running import RunOptions
from gpucf.options.splitting import TEST_SIZE, HoldOutOptions, check_one_test
from gpucf.options.training import PublishOptions

log = logging.getLogger("gpucf")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "ratings", nargs="*", help="files, folders, globs or - (default: a synthetic demo)"
    )
    parser.add_argument("--output", metavar="MODEL", help="where to save the model")
    parser.add_argument(
        "--no-seen", action="store_true", help="leave who rated what out of the model file"
    )
    parser.add_argument("--json", action="store_true", help="print the summary as one object")
    parser.add_argument(
        "--config", metavar="FILE", help="a TOML file of options, as `gpucf tune` writes; flags win"
    )
    parser.add_argument("--validation", metavar="FILE", help="ratings that decide when to stop")
    parser.add_argument("--test", metavar="FILE", help="ratings that are only scored")
    add_flags(parser, HoldOutOptions)
    parser.add_argument("--warm-start", metavar="MODEL", help="an earlier model to start from")
    add_flags(parser, PublishOptions)
    add_feature_flags(parser)
    add_flags(parser, RunOptions, "where to train")
    add_flags(parser, ReadOptions, "reading")
    add_model_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    began = perf_counter()
    with same_on_every_rank():
        if arguments.config:
            apply_config(arguments, arguments.config)
        options, running = model_options(arguments), given(arguments, RunOptions)
        for group in (HoldOutOptions, PublishOptions):
            vars(arguments).update(vars(options_of(arguments, group)))
        options_of(arguments, ReadOptions)  # to refuse a bad flag now
        _check_together(arguments)

    model = make_model(arguments.algorithm, options, running)
    if model.rank:
        leave_it_to_rank_zero()
    output, is_gated = arguments.output, arguments.max_regression is not None
    if output:
        model.check_output(output, for_publish=is_gated)
    _fit(model, arguments, replaces=output if _needs_sample(arguments) else None)

    trained, summary = perf_counter(), {"algorithm": model.trained_algorithm, **model.summary}
    if is_gated:
        limit = arguments.max_regression
        summary |= gpucf.publish(model, output, max_regression=limit, seen=not arguments.no_seen)
    elif output:
        model.save(output, seen=not arguments.no_seen)
    if output:
        log.info("Saved the model to %s.", output)
    own_seconds = {"save": perf_counter() - trained, "total": perf_counter() - began}
    summary["seconds"] = summary["seconds"] | own_seconds
    summary["synthetic"] = not arguments.ratings
    if model.rank == 0:
        print(json.dumps(summary) if arguments.json else _in_words(summary))


def _fit(model: "gpucf.Model[Any]", arguments: argparse.Namespace, replaces: str | None) -> None:
    ratings, test_size = arguments.ratings, arguments.test_size
    if not ratings:
        log.info("No ratings file was given, so this is a demo on built-in synthetic data.")
        ratings = gpucf.demo_ratings(model.threads)
        if (
            arguments.test is None
            and arguments.validation is None
            and not _hold_out(arguments).kind
        ):
            test_size, replaces = TEST_SIZE, None
    with epoch_display() as show:
        model.fit(
            ratings,
            validation=arguments.validation,
            test=arguments.test,
            test_size=test_size,
            split=arguments.split,
            test_from=arguments.test_from,
            warm_start=arguments.warm_start,
            replaces=replaces,
            on_epoch=show,
            read_options=options_of(arguments, ReadOptions),
            **feature_files(arguments),
        )


def _hold_out(arguments: argparse.Namespace) -> HoldOutOptions:
    return options_of(arguments, HoldOutOptions)


def _needs_sample(arguments: argparse.Namespace) -> bool:
    """Whether --max-regression has no test ratings, so that `fit` must hold some out for it."""
    has_test = arguments.test is not None or _hold_out(arguments).kind
    return arguments.max_regression is not None and not has_test


def _check_together(arguments: argparse.Namespace) -> None:
    check_one_test(arguments.test, _hold_out(arguments))
    if arguments.max_regression is not None and not arguments.output:
        raise OptionError(
            "--max-regression compares the new model with the one at --output. Give --output too."
        )
    needs_seen = arguments.test is None and _hold_out(arguments).kind != "random"
    if arguments.max_regression is not None and needs_seen and arguments.no_seen:
        raise OptionError(
            "With --no-seen, the next run of --max-regression could not tell which ratings are new "
            "to the model. Leave out --no-seen, or give --test-size, with a random split."
        )
    if getattr(arguments, "checkpoint", None) and not arguments.output:
        raise OptionError(
            "--checkpoint protects a model that this job would never save. Give --output too."
        )
    inputs = [*arguments.ratings, arguments.validation, arguments.test, arguments.config]
    inputs += feature_files(arguments).values()
    _check_is_apart("output", arguments.output, inputs, "an input")
    _check_is_apart(
        "checkpoint",
        getattr(arguments, "checkpoint", None),
        [*inputs, arguments.output, arguments.warm_start],
        "an input or the output",
    )


def _check_is_apart(option: str, path: str | None, others: list[str | None], role: str) -> None:
    """Refuse a file to write that is one of `others`, or that lies inside one."""
    taken = {located(other).resolve() for other in others if other}
    if not path:
        return
    target = located(path).resolve()
    if target in taken:
        raise OptionError(f"{flag(option)} {path} is also {role}. Choose another name.")
    if taken.intersection(target.parents):
        raise OptionError(
            f"{flag(option)} {path} lies in a folder of ratings, so the next run would read it "
            "as data. Put it elsewhere."
        )


def _in_words(summary: dict[str, Any]) -> str:
    kind = "synthetic ratings" if summary["synthetic"] else "ratings"
    where = summary["device"]
    if others := summary["ranks"] - 1:
        where += " and 1 more rank" if others == 1 else f" and {others} more ranks"
    epochs = "1 epoch" if summary["epochs"] == 1 else f"{summary['epochs']} epochs"
    lines = [
        f"{summary['algorithm']}: {summary['ratings']:,} {kind}, {summary['users']:,} users, "
        f"{summary['items']:,} items; {epochs} on {where} in "
        f"{summary['seconds']['total']:.2f} s"
    ]
    for key, value in summary.items():
        if key.startswith("test_"):
            metric = key.removeprefix("test_")
            rival = "popularity" if "_at_" in metric else "baseline"
            rivals = f"{rival} {summary[f'baseline_{metric}']:.4f}"
            if (recent := summary.get(f"baseline_recent_{metric}")) is not None:
                rivals += f", recent popularity {recent:.4f}"
            lines.append(f"test {metric} {value:.4f} ({rivals})")
    return "\n".join(lines)
