"""`gpucf clusters`."""

import argparse
from typing import TYPE_CHECKING

from gpucf.cli.tables import Piece, add_output_flags, check_output, write_table
from gpucf.errors import OptionError

if TYPE_CHECKING:
    from gpucf.models.coclustering.model import CoClustering


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a co-clustering's model file")
    parser.add_argument(
        "table",
        nargs="?",
        choices=("blocks", "users", "items"),
        default="blocks",
        help="each block's sizes and mean rating (the default), or each id's cluster",
    )
    add_output_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    check_output(arguments.output, arguments.model)

    from gpucf.models.coclustering.model import CoClustering
    from gpucf.models.loading import load

    model = load(arguments.model, seen=False)
    if not isinstance(model, CoClustering):
        raise OptionError(
            f"{arguments.model} is an {model.algorithm} model, which has no clusters. "
            "Train one with --algorithm coclustering."
        )
    table = _blocks(model) if arguments.table == "blocks" else _labels(model, arguments.table)
    write_table([table], arguments.output, arguments.verbatim)


def _blocks(model: "CoClustering") -> Piece:
    import numpy as np

    users, items = np.indices(model.block_means.shape).reshape(2, -1)
    return {
        "user_cluster": users,
        "item_cluster": items,
        "users": model.user_cluster_sizes[users],
        "items": model.item_cluster_sizes[items],
        "ratings": model.block_counts.ravel(),
        "mean": model.block_means.ravel().astype(np.float32),
    }


def _labels(model: "CoClustering", table: str) -> Piece:
    if table == "users":
        name, ids, labels = "user", model.knowledge.users, model.user_labels
    else:
        name, ids, labels = "item", model.knowledge.items, model.item_labels
    (rows,) = (labels >= 0).nonzero()
    return {name: ids.take_arrow(rows), "cluster": labels[rows]}
