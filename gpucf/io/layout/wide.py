"""Recognises a wide matrix: a row for each user, and a column for each item."""

from dataclasses import replace

from gpucf.data.roles import names as naming
from gpucf.data.roles.by_name import ASK, column_named
from gpucf.data.roles.by_position import LARGEST_SCALE
from gpucf.data.roles.cells import is_date, mostly, shown
from gpucf.errors import DataError
from gpucf.io.layout.grid import Grid
from gpucf.io.layout.layouts import WideLayout
from gpucf.io.layout.sample import Sample, are_integers, find_decimal
from gpucf.options.reading import ReadOptions, missing_codes

_WIDEST_TABLE = 8  # a few full columns may be an item, a rating and a day, under unknown names
_LARGEST_SURE = 10  # larger numbers may be the ids of items


def sure_wide_layout(sample: Sample, options: ReadOptions) -> WideLayout | None:
    """For a file whose header names the user and then items, above small numbers."""
    grid = Grid.of(sample, options)
    if not (grid and grid.names and _name_user_and_items(grid) and grid.has_distinct_ids):
        return None
    is_unlike_a_table = grid.gaps or grid.is_binary or grid.width > _WIDEST_TABLE
    codes = missing_codes(options.missing)
    is_small = all(abs(value) <= _LARGEST_SURE or value in codes for value in grid.values)
    if grid.is_numeric and is_small and is_unlike_a_table and not grid.odd_columns():
        return _layout(grid, options)
    return None


def _name_user_and_items(grid: Grid) -> bool:
    """A band may be called Stars, but a table of users has columns such as age or clicks."""
    assert grid.names
    if not naming.best_named("user", [grid.names[grid.id_column or 0]]) or _names_the_item(grid):
        return False
    telling = sum(
        bool(naming.roles_named([name]) or naming.is_count(name) or naming.is_key(name))
        or naming.is_no_id(name)
        for name in grid.names[grid.first :]
        if len(name) > 1 and not name.isdecimal()
    )
    return telling <= len(grid.columns) // 5


def _names_the_item(grid: Grid) -> bool:
    later = [name for name in (grid.names or [])[grid.first :] if len(name) > 1]
    return bool(naming.best_named("item", later))


def refuse_if_wide(sample: Sample, options: ReadOptions) -> None:
    """Names the flags for a file that has no rating on each line, and may be a matrix."""
    if not (whole := Grid.of(sample, options)) or _names_the_item(whole):
        return
    grid = _without_odd_ends(whole)
    if not grid.is_numeric:
        return
    if not grid.names and (grid.width <= 4 or grid.largest > LARGEST_SCALE):
        return  # the message about its columns says more
    has_ids = grid.has_distinct_ids and not any("." in cell for cell in grid.ids)
    has_ids |= bool(grid.names and naming.roles_named([grid.names[grid.id_column or 0]]))
    flags = "--layout wide" if has_ids else "--layout matrix"
    if has_ids and grid.columns != whole.columns:
        flags += f" {_columns_flag(grid)}"
    if options.missing is None and (code := grid.likely_code()) is not None:
        flags += f' --missing {code:g} (or --missing none, if {code:g} does not mean "not rated")'
    row, column = ("item", "user") if _is_transposed(grid) else ("user", "item")
    others = []
    if has_ids and not grid.names:
        others.append("If it has no column of ids, pass --layout matrix.")
    if grid.largest > _LARGEST_SURE and grid.likely_code() is None:
        others.append("If its cells are the ids of items, pass --layout lists.")
    raise DataError(
        f"{sample.name} may be a wide matrix, with a row for each {row} and a column for each "
        f"{column}. If it is, pass {flags}. {' '.join([*others, 'If'])} it has a rating on each "
        f"line, {ASK[0].lower()}{ASK[1:]}"
    )


def _without_odd_ends(grid: Grid) -> Grid:
    odd = set(grid.odd_columns())
    kept = [at for at in grid.columns if at not in odd]
    return replace(grid, first=kept[0], stop=kept[-1] + 1) if kept else grid


def _columns_flag(grid: Grid) -> str:
    places = dict.fromkeys([grid.id_column or 0, grid.columns[0], grid.columns[-1]])
    return "--columns " + ",".join(str(at + 1) for at in places)


def _is_transposed(grid: Grid) -> bool:
    has_name = grid.names and grid.id_column is not None
    return bool(has_name and naming.best_named("item", (grid.names or [])[grid.id_column :][:1]))


def wide_layout(
    sample: Sample, options: ReadOptions, first_header: tuple[str, ...] | None
) -> WideLayout | None:
    """For a file that is said to be one."""
    if not (own := Grid.of(sample, options)):
        return None
    grid = replace(own, names=list(first_header)) if first_header and not own.names else own
    grid = _as_given(grid, options) if options.columns else _checked(grid, options)
    return replace(_layout(grid, options), titles=own.start - bool(own.names))


def _as_given(grid: Grid, options: ReadOptions) -> Grid:
    name = grid.sample.name
    given = [column_named(name, one, grid.names, grid.width) for one in options.columns or ()]
    at, first, *last = [place for place in given if place is not None]
    stop = last[0] + 1 if last else grid.width
    if options.layout != "wide" or len(last) > 1 or first >= stop or first <= at < stop:
        raise DataError(
            f"{name}: a matrix takes columns (--columns) only with --layout wide. They are its "
            "column of ids, its first column of ratings and, if you like, its last."
        )
    return replace(grid, id_column=at, first=first, stop=stop)


def _checked(grid: Grid, options: ReadOptions) -> Grid:
    name = grid.sample.name
    is_counted = not grid.names and grid.counts_ratings(missing_codes(options.missing))
    if is_counted and (grid.id_column is None or not grid.has_distinct_ids):
        return replace(grid, id_column=None, first=1)
    if grid.id_column is not None:
        if not grid.names and 2 * len(set(grid.ids)) <= len(grid.rows):
            raise DataError(
                f"{name}: the values in the first column recur, unlike ids. If it holds ratings "
                "too, pass --layout matrix."
            )
        if mostly(is_date, grid.ids) and not grid.has_distinct_ids:
            raise DataError(
                f"{name} has dates in place of ids, and some recur. Delete that column."
            )
    if grid.names and (odd := grid.odd_columns()):
        rest, cure = _without_odd_ends(grid), "Delete it"
        if grid.id_column is not None:
            if odd[0] not in rest.columns:
                cure = f"To leave it out, pass {_columns_flag(rest)}"
            cure += f". If it is one, pass {_columns_flag(grid)}"
        raise DataError(f"{name}: the column {shown(grid.names[odd[0]])} seems no item. {cure}.")
    return grid


def _layout(grid: Grid, options: ReadOptions) -> WideLayout:
    name, names, codes = grid.sample.name, grid.names, missing_codes(options.missing)
    if options.missing is None and (code := grid.likely_code()) is not None:
        raise DataError(
            f"{name} is a wide matrix, and {grid.values[code] / grid.cells.total():.0%} of its "
            f'first cells are {code:g}. If that means "not rated", pass --missing {code:g}. If it '
            "is a rating, pass --missing none."
        )
    is_binary = grid.is_binary if options.missing is None else codes == (0,) and grid.largest <= 1
    is_binary &= set(grid.values) <= {0, 1}
    columns = [names[at] if names else str(at - grid.first + 1) for at in grid.columns]
    _check_names(name, columns, grid.first)
    return WideLayout(
        separator=grid.sample.separator,
        first_line=grid.sample.lines[grid.start],
        titles=grid.start - bool(names),
        names=tuple(names) if names else None,
        decimal=options.decimal or find_decimal(name, list(grid.cells), grid.sample.separator),
        integers=frozenset([grid.id_column or 0] if are_integers(grid.ids) else []),
        columns=tuple(columns),
        first_column=grid.first,
        width=grid.width,
        id_column=grid.id_column,
        is_transposed=_is_transposed(grid),
        codes=(0,) if is_binary else codes,
        is_binary=is_binary,
        is_guess=options.layout is None,
    )


def _check_names(name: str, columns: list[str], first: int) -> None:
    seen = set()
    for number, column in enumerate(columns, first + 1):
        if not column or column in seen:
            problem = f"is a second {shown(column)}" if column else "has no name"
            raise DataError(f"{name}: column {number:,} {problem}. Rename or delete it.")
        seen.add(column)
