"""Makes test ratings by a split that is no hash of the ids, and so cannot be worked out again.

Training never meets them, as if they had come in a file of their own. So the model's seen lists
are exactly the pairs that it trained on.
"""

import logging
from dataclasses import replace
from functools import partial

import numpy as np

from gpucf.comm.streams import Stream
from gpucf.comm.team import gather_values
from gpucf.data.matrix import offsets_of
from gpucf.data.time_units import shown_time
from gpucf.options.splitting import HoldOutOptions
from gpucf.trained.latest_times import latest_times
from gpucf.trained.seen import ItemLists
from gpucf.training.inputs import Cut, Inputs
from gpucf.training.session import Session, require_agreement
from gpucf.wording import counted

log = logging.getLogger("gpucf")


def held_out(session: Session, inputs: Inputs, options: HoldOutOptions, seed: int) -> Inputs:
    """Collective. `inputs` after the split. A random one is left to the fit, which is in place."""
    comm, whole = session.comm, inputs.train
    require_agreement(comm, vars(options))
    if options.kind in (None, "random"):
        return inputs
    gather = partial(gather_values, comm)
    with session.stopwatch.section("prepare"):
        train, test = whole.split_by(options, seed, session.threads, gather)
        total, trained, held = np.sum(gather([len(whole), len(train), len(test)]), axis=0).tolist()
        facts = {"split": options.kind, "pairs": held, "share": 1 - trained / total}
        which = "each user's last" if options.kind == "last" else "a share of each user's"
        if options.kind == "time":
            times = test.repeats.times if test.repeats else np.empty(0)
            times = times if test.timestamps is None else np.append(times, test.timestamps)
            own = [float(times.min())] if len(times) else []
            facts["from"] = min(time for theirs in gather(own) for time in theirs)
            which = f"those from {shown_time(facts['from'])} on"
        log.info("Holding out %s: %s.", counted(held, "rating"), which)
        seen = None
        if inputs.seen is not None:
            own_lists = np.diff(train.matrix.offsets), train.matrix.columns
            counts, items = (Stream.of(one, comm).collect(everywhere=True) for one in own_lists)
            seen = ItemLists(offsets_of(counts), items)
        cut = Cut(facts, latest_times(whole, comm))
    return replace(inputs, train=train, test=test, is_borrowed=False, seen=seen, cut=cut)
