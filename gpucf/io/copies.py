"""Finds the files of a folder that hold the same counts, which would be added up twice."""

import math
from collections import defaultdict
from collections.abc import Iterable

from gpucf.data.triples import Triples
from gpucf.errors import DataError
from gpucf.io.sources import Source

Checksum = tuple[str, float]  # a file, and the checksum of a part of it


def possible_copies(sources: list[Source]) -> set[str]:
    """The shards of one export are no copies of each other, and so cost no checksum."""
    shards = [source for source in sources if source.is_shard]
    is_mixed = len({source.series for source in shards}) > 1
    return {source.name for source in shards} if is_mixed else set()


def checksums(triples: Triples, files: list[str], wanted: set[str]) -> tuple[Checksum, ...]:
    """`files` names the file of each piece. Sorting rows, or summing a pair's, changes nothing."""
    if not wanted.intersection(files):
        return ()
    # Other bits for the items, so that a pair differs from its mirror image.
    users = triples.users.hashes() / 2.0**64 - 0.5
    items = triples.items.hashes() % 2**32 / 2.0**32 - 0.5
    found = []
    for name, piece in zip(files, triples.pieces, strict=True):
        if name in wanted:
            terms = users[piece.user_rows()] * items[piece.item_rows()]
            found.append(
                (name, float((terms if piece.values is None else terms * piece.values).sum()))
            )
    return tuple(found)


def refuse_copies(parts: Iterable[Checksum]) -> None:
    totals: dict[str, float] = defaultdict(float)
    for name, checksum in parts:
        totals[name] += checksum
    ordered = sorted((total, name) for name, total in totals.items() if total)
    whole = sum(totals.values())
    # Sums may have been rounded to float32, but among many files two may be close by chance.
    tolerance = max(4e-6 / max(len(ordered), 1) ** 2, 1e-12)
    for at, (total, name) in enumerate(ordered):
        if at and math.isclose(total, ordered[at - 1][0], rel_tol=tolerance):
            original = ordered[at - 1][1]
        elif len(ordered) > 2 and math.isclose(total, whole - total, rel_tol=tolerance):
            original = "the other files together"
        else:
            continue
        raise DataError(
            f"{name} holds the same counts as {original}, so each would be added twice. Move the "
            "copy away, or name the files to read."
        )
