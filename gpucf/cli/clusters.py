"""`gpucf clusters`."""

import argparse
from typing import Any

import gpucf
from gpucf.cli.lists import ListFlags, add_encoding_flag, add_title_flags
from gpucf.cli.output import add_output_flags
from gpucf.errors import OptionError
from gpucf.options.serving import DEFAULT_LENGTH


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a co-clustering's model file")
    parser.add_argument(
        "table",
        nargs="?",
        choices=("blocks", "users", "items", "telling"),
        help="each block's sizes and mean rating (the default), each id's cluster, or each user "
        "cluster's most telling items (the default with --titles)",
    )
    parser.add_argument(
        "-n", "--n", type=int, default=DEFAULT_LENGTH, help="telling items (default: %(default)s)"
    )
    add_title_flags(parser, "name the telling items from this file")
    add_output_flags(parser)
    add_encoding_flag(parser)
    parser.set_defaults(allow=None, deny=None)


def run(arguments: argparse.Namespace) -> None:
    flags, name = ListFlags(arguments), arguments.table
    name = name or ("telling" if arguments.titles else "blocks")
    if arguments.titles and name != "telling":
        raise OptionError(
            f"--titles names each user cluster's telling items, and does not go with {name}. "
            "Leave one of them out."
        )

    model = gpucf.load(arguments.model, seen=False)
    if not isinstance(model, gpucf.CoClustering):
        raise OptionError(
            f"{arguments.model} is a model of {model.algorithm}, which has no clusters. "
            "Train one with --algorithm coclustering."
        )
    if name == "telling":
        titles = flags.keywords(model, "item").get("titles")
        table = model.telling_items(flags.n, titles=titles)
    else:
        table = _blocks(model) if name == "blocks" else _labels(model, name)
    flags.write([table], threads=None)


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
