"""The ways in which a text file lays out its ratings."""

from dataclasses import dataclass

from gpucf.data.roles.by_name import Roles
from gpucf.data.roles.cells import shown
from gpucf.data.roles.hints import NO_HINTS, Hints
from gpucf.io.layout.separator import SEPARATORS
from gpucf.io.layout.widths import ColumnKinds


@dataclass(frozen=True, kw_only=True)
class Layout:
    separator: str
    first_line: int = 0  # where the data start
    titles: int = 0  # lines above them that are neither blank nor the header
    names: tuple[str, ...] | None = None
    decimal: str | None = None
    integers: frozenset[int] = frozenset()  # columns that hold whole numbers

    @property
    def hints(self) -> Hints:
        return NO_HINTS

    def describe(self) -> str:
        separated = SEPARATORS.get(self.separator, shown(self.separator))
        return f"separated by {separated}" + ("" if self.names else ", no header")


@dataclass(frozen=True, kw_only=True)
class TextLayout(Layout):
    """A rating on each line."""

    width: int
    roles: Roles
    codes: frozenset[int] = frozenset()  # columns of long ids of one length
    kinds: ColumnKinds | None = None  # without one, every line must have `width` columns
    label: str = ""

    @property
    def hints(self) -> Hints:
        return self.roles.hints

    def describe(self) -> str:
        return self.label or f"{super().describe()}; {self.roles.describe(self.names)}"


@dataclass(frozen=True, kw_only=True)
class ListLayout(Layout):
    """On each line a user, and then their items."""

    has_index: bool  # a column of row numbers comes before the user
    has_counts: bool  # the number of items comes after the user
    is_packed: bool  # the items share one cell, as in 7,"[1101, 1202]"

    def describe(self) -> str:
        return f"{super().describe()}; on each line a user, and then their items"


@dataclass(frozen=True, kw_only=True)
class WideLayout(Layout):
    """A row for each user, and a column for each item."""

    columns: tuple[str, ...]  # the id of each column of ratings
    first_column: int  # of those
    width: int
    id_column: int | None  # with none, rows are numbered from 1
    is_transposed: bool  # rows are items
    codes: tuple[float, ...]  # for "not rated", besides an empty cell
    is_binary: bool  # 1 is a click, and there are no other values
    is_guess: bool

    @property
    def hints(self) -> Hints:
        doubt = "it was taken for a wide matrix, but users have several rows"
        return Hints(has_ratings=not self.is_binary, id_if_merged=doubt if self.is_guess else "")

    def describe(self) -> str:
        row, column = ("item", "user") if self.is_transposed else ("user", "item")
        words = f"{super().describe()}; a row for each {row}, and a column for each {column}"
        if self.id_column is None:
            words += f"; {row}s are numbered from 1"
        if len(self.columns) + (self.id_column is not None) < self.width:
            first, count = self.first_column, len(self.columns)
            words += f"; ratings from columns {first + 1:,} to {first + count:,}"
        return words + ("; 1 is a click" if self.is_binary else "")
