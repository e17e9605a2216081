"""`gpucf clusters`."""

import argparse
from typing import Any

import gpucf
from gpucf.cli.output import add_output_flags, check_output
from gpucf.errors import OptionError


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

    model = gpucf.load(arguments.model, seen=False)
    if not isinstance(model, gpucf.CoClustering):
        raise OptionError(
            f"{arguments.model} is a model of {model.algorithm}, which has no clusters. "
            "Train one with --algorithm coclustering."
        )
    table = _blocks(model) if arguments.table == "blocks" else _labels(model, arguments.table)
    gpucf.write_table([table], arguments.output, verbatim=arguments.verbatim)


def _blocks(model: "gpucf.CoClustering") -> dict[str, Any]:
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


def _labels(model: "gpucf.CoClustering", table: str) -> dict[str, Any]:
    if table == "users":
        name, ids, labels = "user", model.user_ids, model.user_labels
    else:
        name, ids, labels = "item", model.item_ids, model.item_labels
    (rows,) = (labels >= 0).nonzero()
    return {name: ids[rows], "cluster": labels[rows]}
