"""What `recommend` and `similar` share: their flags, and the table of ranked lists."""

import argparse
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from gpucf.cli.flags import add_flags, given
from gpucf.cli.tables import Piece, add_output_flags, check_output, write_table
from gpucf.errors import DataError, OptionError
from gpucf.options.reading import ReadOptions
from gpucf.options.running import DeviceOptions
from gpucf.options.serving import DEFAULT_LENGTH, LENGTH

if TYPE_CHECKING:
    from gpucf.data.ids import IdMap
    from gpucf.models.serving.search import Lists

FILES = ("model", "users", "items", "ratings", "allow", "deny", "titles")


def add_id_flags(group: Any, side: str) -> None:
    group.add_argument(
        f"--{side}", action="append", metavar="ID", help=f"this {side}; it may be repeated"
    )
    group.add_argument(f"--{side}s", metavar="FILE", help=f"these {side}s, one on each line")


def add_list_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-n", "--n", type=int, default=DEFAULT_LENGTH, help="a list's length (default: %(default)s)"
    )
    parser.add_argument("--allow", metavar="FILE", help="list only these ids, one on each line")
    parser.add_argument("--deny", metavar="FILE", help="never list these ids")
    parser.add_argument("--titles", metavar="FILE", help="add titles from this file of items")
    parser.add_argument(
        "--title-columns", metavar="ID,TITLE", help="its columns, by name or by position from 1"
    )
    add_output_flags(parser)
    add_flags(parser, DeviceOptions)


class ListJob:
    """The checked flags of one run."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self._arguments, self.n = arguments, LENGTH.check("n", arguments.n)
        self.running, self.reading = given(arguments, DeviceOptions), given(arguments, ReadOptions)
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

    def ids_in(self, flag: str, ids: "IdMap", side: str) -> list[str] | None:
        from gpucf.cli.id_files import read_ids

        source = getattr(self._arguments, flag)
        return None if source is None else read_ids(source, ids, side, self._encoding)

    def asked(self, ids: "IdMap", side: str) -> Any:
        """The ids that are to get a list; None if none were named."""
        from gpucf.cli.id_files import as_meant
        from gpucf.data.columns import as_ids
        from gpucf.data.id_table import integers_if_plain

        typed = getattr(self._arguments, side)
        if typed and "" in typed:
            raise OptionError(f"--{side} is empty. Give an id.")
        asked = as_meant(typed, ids) if typed else self.ids_in(f"{side}s", ids, side)
        if asked == []:
            raise DataError(f"The file of --{side}s holds no ids. Put one on each line.")
        if asked is None or "text" in ids.to_arrays():
            return asked
        return integers_if_plain(as_ids(asked))  # so that Parquet has the type of the model's ids

    def write(
        self,
        names: tuple[str, str],
        owners: Any,
        stream: Iterable[tuple[slice, "Lists"]],
        listed: "IdMap",
        threads: int,
    ) -> None:
        """A line for each place of each list. `owners` are the raw ids that the lists are for."""
        import numpy as np

        from gpucf.cli.id_files import read_titles
        from gpucf.data.arrays import Text, to_arrow
        from gpucf.data.columns import as_ids

        arguments, titles = self._arguments, None
        if arguments.titles:
            titles = read_titles(arguments.titles, listed, self._title_columns, self._encoding)
        owners = as_ids(owners)
        owners = owners.to_arrow() if isinstance(owners, Text) else to_arrow(owners)

        def pieces() -> Iterator[Piece]:
            for run, lists in stream:
                filled = lists.rows >= 0
                (owner, place), rows = np.nonzero(filled), lists.rows[filled]
                yield {
                    names[0]: owners[run].take(to_arrow(owner)),
                    names[1]: listed.take_arrow(rows),
                    "score": lists.scores[filled],
                    "rank": place.astype(np.int32) + 1,
                    **({} if titles is None else {"title": titles.take(to_arrow(rows))}),
                }

        write_table(pieces(), arguments.output, arguments.verbatim, threads, prose={"title"})
