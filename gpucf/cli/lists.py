"""What `recommend`, `similar` and `audience` share: their flags, and the table of ranked lists."""

import argparse
from collections.abc import Iterable
from typing import Any

import gpucf
from gpucf.cli.flags import add_flags, add_one_flag, given
from gpucf.cli.output import add_output_flags, check_output
from gpucf.errors import DataError, OptionError
from gpucf.options.reading import ReadOptions
from gpucf.options.running import DeviceOptions
from gpucf.options.serving import DEFAULT_LENGTH, LENGTH, RANKING

FILES = ("model", "users", "items", "ratings", "allow", "deny", "titles")


def add_id_flags(group: Any, side: str) -> None:
    group.add_argument(
        f"--{side}", action="append", metavar="ID", help=f"this {side}; it may be repeated"
    )
    group.add_argument(f"--{side}s", metavar="FILE", help=f"these {side}s, one on each line")


def add_ranking_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--by",
        default="auto",
        metavar=RANKING.metavar,
        help="what ranks: the choice model, if there is one (the default), or the predicted value",
    )


def add_encoding_flag(parser: argparse.ArgumentParser) -> None:
    add_one_flag(parser, ReadOptions, "encoding")


def add_title_flags(parser: argparse.ArgumentParser, description: str) -> None:
    parser.add_argument("--titles", metavar="FILE", help=description)
    parser.add_argument(
        "--title-columns", metavar="ID,TITLE", help="its columns, by name or by position from 1"
    )


def add_list_flags(
    parser: argparse.ArgumentParser, rules_note: str = "", titles: bool = True
) -> None:
    """`rules_note` ends the help of --allow and --deny."""
    parser.add_argument(
        "-n", "--n", type=int, default=DEFAULT_LENGTH, help="a list's length (default: %(default)s)"
    )
    parser.add_argument(
        "--allow", metavar="FILE", help=f"list only these ids, one on each line{rules_note}"
    )
    parser.add_argument("--deny", metavar="FILE", help=f"never list these ids{rules_note}")
    parser.set_defaults(titles=None, title_columns=None)
    if titles:
        add_title_flags(parser, "add titles from this file of items")
    add_output_flags(parser)
    add_flags(parser, DeviceOptions)


def asked_ids(
    arguments: argparse.Namespace, model: "gpucf.Model[Any]", side: Any, encoding: str
) -> list[str] | None:
    """The ids of the flags that `add_id_flags` adds; None if none were named."""
    typed, source = getattr(arguments, side), getattr(arguments, f"{side}s")
    if typed and "" in typed:
        raise OptionError(f"--{side} is empty. Give an id.")
    if source is None:
        return typed
    if not (asked := model.read_ids(source, side, encoding=encoding)):
        raise DataError(f"The file of --{side}s holds no ids. Put one on each line.")
    return asked


class ListFlags:
    """The checked flags of one run."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self._arguments, self.n = arguments, LENGTH.check("n", arguments.n)
        self.reading = given(arguments, ReadOptions)
        self._encoding = ReadOptions(**self.reading).encoding
        columns = arguments.title_columns
        self._title_columns = columns and [column.strip() for column in columns.split(",")]
        if columns and (len(self._title_columns) != 2 or not arguments.titles):
            raise OptionError(
                f"--title-columns takes the two columns of --titles, as in id,title, not {columns}."
            )
        files = [getattr(arguments, name, None) for name in FILES]
        if files.count("-") > 1:
            raise OptionError("Only one of the files can be standard input (-).")
        check_output(arguments.output, *files)

    def asked(self, model: "gpucf.Model[Any]", side: Any) -> list[str] | None:
        return asked_ids(self._arguments, model, side, self._encoding)

    def keywords(self, model: "gpucf.Model[Any]", side: Any) -> dict[str, Any]:
        """The length, the allow and deny lists and the titles, for lists of `side`."""
        found: dict[str, Any] = {
            flag: model.read_rules(source, side, encoding=self._encoding)
            for flag in ("allow", "deny")
            if (source := getattr(self._arguments, flag)) is not None
        }
        if source := self._arguments.titles:
            found["titles"] = model.read_titles(
                source, self._title_columns, encoding=self._encoding
            )
        return found | {"n": self.n}

    def write(self, batches: Iterable[Any], threads: int | None) -> None:
        arguments = self._arguments
        gpucf.write_table(batches, arguments.output, verbatim=arguments.verbatim, threads=threads)
