"""What is done with a model around its training: `tune` before it, and `publish` after."""

from collections.abc import Collection
from typing import Any

from gpucf.data.ratings import Ratings
from gpucf.errors import OptionError
from gpucf.evaluation.publishing import compared
from gpucf.evaluation.tuning import Tuned, import_optuna, search_options
from gpucf.io.locations import PathLike
from gpucf.model import Model
from gpucf.options.reading import ReadOptions
from gpucf.options.splitting import HoldOutOptions, Moment
from gpucf.options.training import TuneOptions
from gpucf.serving.snapshot import Snapshot
from gpucf.training.fitting import tuning_attempt
from gpucf.training.holding_out import held_out as split_inputs
from gpucf.training.inputs import gather_inputs
from gpucf.training.session import open_session


def publish(
    model: Model[Any],
    path: PathLike,
    held_out: Ratings | None = None,
    max_regression: float | None = None,
    *,
    seen: bool = True,
) -> dict[str, Any]:
    """Save `model`, unless it is over `max_regression` worse on `held_out` than the one at `path`.

    Nor may its data have shrunk by over a tenth, or grown older. `held_out` defaults to what `fit`
    held out, by `replaces`, `test` or `test_size`. Returns the comparison, or raises
    RegressionError and leaves the file as it was. Among ranks, all call this, with the same
    `held_out` or with parts of it.
    """
    with model._writing():
        snapshot = Snapshot(model._own_part(), model.device, model.threads)
        with compared(snapshot, model._origin, path, held_out, max_regression) as comparison:
            model.save(path, seen=seen)
    return comparison


def tune(
    model: Model[Any],
    ratings: Any,
    *,
    validation: Any = None,
    test_size: float | None = None,
    split: str | None = None,
    test_from: Moment | None = None,
    fixed: Collection[str] = (),
    trials: int = TuneOptions.trials,
    timeout: float | None = None,
    read_options: ReadOptions | None = None,
) -> Tuned:
    """Search the options that `model` leaves at their defaults. It is not changed or trained.

    Ratings and splits are as for `fit`, and test pairs are kept out of the search. Without
    `validation`, a slice is set aside. `fixed` names options to keep at their defaults.
    """
    limits = TuneOptions(trials=trials, timeout=timeout)
    held_out = HoldOutOptions(test_size=test_size, split=split, test_from=test_from)
    import_optuna()  # before a long read
    with open_session(model, model.self_checks, runs=limits.trials) as session:
        if session.comm.size > 1:
            raise OptionError("tune runs in one process. Start it without mpiexec or srun.")
        inputs = gather_inputs(session, ratings, validation, None, read_options)
        inputs = split_inputs(session, inputs, held_out, model.seed)
        options = model.settled(session, inputs, None)
        attempt = tuning_attempt(options, session, inputs, held_out.random_share)
        return search_options(options, fixed, attempt, limits)
