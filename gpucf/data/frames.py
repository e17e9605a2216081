"""Takes the columns of ratings out of a data frame."""

from typing import Any

from gpucf.data.columns import as_times, times_if_dated
from gpucf.data.roles.by_name import as_events, table_roles
from gpucf.data.roles.by_position import roles_by_position
from gpucf.data.roles.cells import A_DATE, SAMPLE, Cells
from gpucf.data.roles.hints import Hints
from gpucf.data.roles.names import adds_role
from gpucf.errors import DataError
from gpucf.options.reading import Columns


def _with_index(frame: Any, columns: Columns | None) -> Any:
    """pandas keeps ids in the index after groupby or pivot. They go last, so positions hold."""
    if not (hasattr(frame, "reset_index") and hasattr(frame, "columns")):
        return frame
    names = [str(label) for label in frame.columns]

    def is_dated(level: int) -> bool:
        return bool(frame.index[:0].get_level_values(level).dtype.kind == "M")

    levels = {
        name: frame.index.get_level_values(at)
        for at, name in enumerate(frame.index.names)
        if isinstance(name, str)
        and name not in names
        and (name in (columns or ()) or adds_role(name, names) or is_dated(at))
    }
    return frame.assign(**levels) if levels else frame


def frame_columns(
    frame: Any, columns: Columns | None, is_weighed: bool = False
) -> tuple[list[Any], Hints, str]:
    """Users, items, values or None, and times or None; then hints, and the choice in words."""
    import narwhals

    try:
        table = narwhals.from_native(_with_index(frame, columns))
    except TypeError:
        raise DataError(
            f"from_frame needs a pandas, Polars or Arrow table, not a {type(frame).__name__}. "
            "For separate columns, use Ratings.from_arrays."
        ) from None
    except narwhals.exceptions.DuplicateError:
        raise DataError("The frame has two columns of one name. Rename or drop one.") from None
    labels = table.collect_schema().names() if hasattr(table, "collect") else list(table.columns)
    names = [str(label) for label in labels]
    if columns is not None and all(column in labels for column in columns):
        columns = tuple(labels.index(column) + 1 for column in columns)  # labels can be numbers

    def head(at: int) -> list[Any]:
        column = table.head(SAMPLE).select(narwhals.nth(at)).lazy().collect()
        if column.schema.dtypes()[0] == narwhals.Datetime:
            return [A_DATE]
        return [row[0] for row in column.rows()]

    if columns is None and len(names) > 1 and names == [str(at) for at in range(len(names))]:
        # As from pandas.read_csv(header=None): judged as the file would be.
        rows = [list(map(str, row)) for row in table.head(SAMPLE).lazy().collect().rows()]
        roles = roles_by_position("The frame", rows, len(names), pairs_only=False)
    else:
        roles = table_roles("The frame", names, Cells(head), columns, is_weighed=is_weighed)
    if is_weighed:
        roles = as_events(roles)
    if isinstance(table, narwhals.LazyFrame):
        table = table.select([labels[at] for at in roles.to_read()]).collect()
    *chosen, clock, late = [
        None if at is None else table.get_column(labels[at]).to_native()
        for at in (roles.user, roles.item, roles.value, roles.time, roles.clock, roles.late_time)
    ]
    if clock is not None:
        chosen[-1] = as_times(chosen[-1], clock)
    if late is not None:
        chosen[-1] = times_if_dated(late)
    return chosen, roles.hints, roles.describe(names)
