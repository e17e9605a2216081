"""A trained model's form in its file."""

import re
import zipfile
from dataclasses import asdict
from typing import Any

import numpy as np

from gpucf.algorithms import ALGORITHMS, parameters_class
from gpucf.comm.single import SingleCommunicator
from gpucf.comm.streams import Stream
from gpucf.data.ids import IdMap
from gpucf.data.matrix import ValueRange
from gpucf.errors import ModelFileError
from gpucf.io.locations import PathLike, located
from gpucf.trained import feature_maps
from gpucf.trained.archive import HEADER, Arrays, prefixed, read_archive, under, write_together
from gpucf.trained.liking import Liking
from gpucf.trained.model import Epoch, Split, TrainedModel
from gpucf.trained.origin import Origin
from gpucf.trained.parameters import Stored
from gpucf.trained.profile import Biases
from gpucf.trained.seen import ItemLists, SpreadSeen, item_type
from gpucf.trained.update_log import UpdateLog


def write_model(path: PathLike, model: TrainedModel, origin: Origin) -> Origin:
    """Collective. Returns the model's origin from then on."""
    replaces = origin.may_replace(path)
    contents = to_file(model, in_pieces=True)
    stamp = write_together(path, "model", *contents, origin.team, origin.access, replaces)
    origin.delete_checkpoint()
    return origin.saved(path, stamp)


def to_file(model: TrainedModel, in_pieces: bool = False) -> tuple[dict[str, Any], Arrays]:
    """`in_pieces` gives the seen items as a `Stream`, which narrows them as they are written."""
    stored, baseline = model.parameters.to_file(), vars(model.baseline)
    header = {
        "algorithm": model.parameters.algorithm,
        "options": model.options,
        "span": model.span,
        "baseline": {name: value for name, value in baseline.items() if np.ndim(value) == 0},
        "split": model.split,
        "events": model.events,
        "details": stored.details,
        "history": [asdict(epoch) for epoch in model.history],
        "summary": model.summary,
        "liking": model.liking and asdict(model.liking),
        "missing": model.missing,
        "wild_ranges": model.wild_ranges,
        "latest_times": model.latest_times,
    }
    arrays = {
        **prefixed("user_ids", model.users.to_arrays()),
        **prefixed("item_ids", model.items.to_arrays()),
        **prefixed("counts", {"users": model.user_counts, "items": model.item_counts}),
        **prefixed("baseline", {"users": model.baseline.users, "items": model.baseline.items}),
        **prefixed("users", stored.users),
        **prefixed("shared", stored.shared),
    }
    if model.choices:
        choices = model.choices.to_file()
        header["choices"] = {"algorithm": model.choices.algorithm, "details": choices.details}
        arrays |= prefixed("choices.users", choices.users)
        arrays |= prefixed("choices.shared", choices.shared)
    if model.recent_counts is not None:
        arrays["counts.recent"] = model.recent_counts
    if model.newcomers:
        header["features"], of_features = feature_maps.to_file(model)
        arrays |= of_features
    if model.seen:
        seen: Any = model.seen
        is_spread = isinstance(seen, SpreadSeen)
        seen, codes = (seen.for_saving, seen.codes) if is_spread else (seen, model.seen_codes)
        if codes is not None:
            arrays["seen.codes"] = codes
        items = seen.items
        if in_pieces and not is_spread:
            items = Stream.of(items, SingleCommunicator())
        items = items.astype(item_type(len(model.items)), copy=False)
        arrays |= prefixed("seen", {"offsets": seen.offsets, "items": items})
    if model.folded:
        arrays |= prefixed("folded", model.folded._asdict())
    if model.update_log:
        arrays |= prefixed("updates", model.update_log.to_arrays())
    if model.updated_users is not None:
        arrays["updated_users"] = model.updated_users
    return header, arrays


def read_model(path: PathLike, seen: bool = True) -> TrainedModel:
    """`seen=False` skips all that says who rated what."""
    header, arrays = read_archive(
        path, "model", lambda name: seen or not name.startswith(("seen.", "updates."))
    )
    if header["algorithm"] not in ALGORITHMS:
        raise ModelFileError(f"{path} is a model of {header['algorithm']}. Upgrade gpucf.")
    lists, folded, log = (under(name, arrays) for name in ("seen", "folded", "updates"))
    updated_users = arrays.get("updated_users")
    if folded and updated_users is None:
        updated_users = (np.diff(folded["offsets"]) > 0).astype(np.uint8)
    span = ValueRange(*header["span"])
    liking, choices = header.get("liking"), header.get("choices")
    newcomers, maps = feature_maps.from_file(header.get("features", {}), arrays)
    return TrainedModel(
        users=IdMap.from_arrays(under("user_ids", arrays)),
        items=IdMap.from_arrays(under("item_ids", arrays)),
        user_counts=arrays["counts.users"],
        item_counts=arrays["counts.items"],
        recent_counts=arrays.get("counts.recent"),
        span=span,
        baseline=Biases(**header["baseline"] | under("baseline", arrays)),
        wild_ranges=[ValueRange(*ends) for ends in header.get("wild_ranges", [])],
        liking=liking and Liking(**liking),
        missing=tuple(header.get("missing", ())),
        parameters=_parameters(header, arrays, span),
        choices=choices and _parameters(choices, under("choices", arrays), span),
        newcomers=newcomers,
        feature_maps=maps,
        seen_codes=lists.get("codes"),
        options=header["options"],
        seen=ItemLists(lists["offsets"], lists["items"]) if lists else None,
        summary=header["summary"],
        history=[Epoch(**epoch) for epoch in header["history"]],
        split=header["split"] and Split(*header["split"]),
        events=header.get("events"),
        latest_times=header.get("latest_times", []),
        folded=ItemLists(**folded) if folded and lists else None,
        update_log=UpdateLog.from_arrays(log) if log else None,
        updated_users=updated_users,
    )


def _parameters(header: dict[str, Any], arrays: Arrays, span: ValueRange) -> Any:
    stored = Stored(header["details"], under("users", arrays), under("shared", arrays))
    return parameters_class(header["algorithm"]).from_file(stored, span)


def has_seen_lists(path: PathLike) -> bool:
    """From the header alone."""
    return "seen.items" in read_archive(path, "model", wanted=lambda name: False)[0]["arrays"]


def is_libmf(path: PathLike) -> bool:
    if not located(path).is_file():
        return False
    with located(path).open("rb") as file:
        return bool(re.match(rb"f \d+\s+m \d+\s", file.read(40)))


def is_model_file(path: PathLike) -> bool:
    """Tells a model, ours or LIBMF's, from a file of ratings."""
    if not located(path).is_file():
        return False
    with located(path).open("rb") as file:
        if zipfile.is_zipfile(file):
            return f"{HEADER}.npy" in zipfile.ZipFile(file).namelist()
    return is_libmf(path)
