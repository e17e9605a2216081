"""A co-clustering run: settle the options, choose when to stop and how far to shrink, train."""

import logging
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from gpucf.coclustering.kernels import Clustering
from gpucf.coclustering.options import CoClusteringOptions
from gpucf.coclustering.parameters import CoClusteringParameters
from gpucf.coclustering.tables import ClusterRows
from gpucf.coclustering.trainer import ClusterTrainer, Labels, Settings
from gpucf.errors import DataError, OptionError
from gpucf.evaluation.evaluator import Evaluator
from gpucf.options.declare import spelled
from gpucf.trained.model import Epoch
from gpucf.trained.targets import NUMBERS, Target
from gpucf.training.driver import Phase
from gpucf.training.job import Fitted, Job

log = logging.getLogger("gpucf")
MOST_EPOCHS = 50
WARM_EPOCHS = 3  # from labels that nearly the same ratings chose
# Labels are best chosen under heavy shrinkage. It stays if no held-out data can choose another.
SHRINKAGE = 200.0
SHRINKAGES = [SHRINKAGE * 2 ** (step / 2) for step in range(-20, 15)]
MOST_STARTS = 4
RATINGS_OF_ALL_STARTS = 40_000_000  # larger data gains less from averaging, and pays more


def fit_coclustering(options: CoClusteringOptions, job: Job) -> Fitted:
    _check_values(options, job)
    settings, epochs = _settle(options, job), options.epochs
    shrinkage = settings.shrinkage
    chooses_shrinkage = options.shrinkage is None and not job.warm_start
    labels = None
    if job.warm_start and job.validation is None:
        epochs = epochs or WARM_EPOCHS
    elif not epochs and job.validation is None and job.can_spare_a_slice():
        epochs, shrinkage, labels = _trial(job, settings, chooses_shrinkage)
    if job.warm_start and options.shrinkage is None:
        shrinkage = _old_parameters(job).shrinkage

    test = None if job.test is None else job.evaluator(job.test, NUMBERS)
    make = partial(ClusterTrainer, job, settings, labels)
    kept, trainer = _run("train", make, job, epochs or MOST_EPOCHS, shrinkage, test)
    if job.validation is not None and chooses_shrinkage:
        shrinkage = _best_shrinkage(trainer)
    return Fitted(_parameters(trainer, shrinkage), kept.number)


def _old_parameters(job: Job) -> CoClusteringParameters:
    assert job.warm_start and isinstance(job.warm_start.parameters, CoClusteringParameters)
    return job.warm_start.parameters


def _check_values(options: CoClusteringOptions, job: Job) -> None:
    low, high = job.data.span
    if low == high:
        raise DataError(
            f"Every rating is {low:g}, so co-clustering would learn a constant. For clicks, use "
            "ALS (--algorithm als)."
        )
    if low < 0 and options.divergence == "i-divergence":
        raise DataError(
            f"i-divergence takes no negative ratings, but these run from {low:g} to {high:g}. "
            "Shift them, or use divergence euclidean (--divergence euclidean)."
        )


def _settle(options: CoClusteringOptions, job: Job) -> Settings:
    clusters = options.user_clusters, options.item_clusters
    shrinkage = SHRINKAGE
    starts = 1 if options.epochs else min(RATINGS_OF_ALL_STARTS // job.data.count, MOST_STARTS)
    if job.warm_start:
        starts, *old_clusters, _ = _old_parameters(job).block_sums.shape
        names = "user_clusters", "item_clusters", "starts"
        limits = zip(names, (*clusters, options.starts), (*old_clusters, starts), strict=True)
        for name, new, old in limits:
            if new and (new > old if name == "starts" else new != old):
                raise OptionError(
                    f"{spelled(name)} is {new}, but the model to start from has {old}. "
                    f"Use {old}, or train without warm_start (--warm-start)."
                )
        shrinkage = SHRINKAGE if _old_parameters(job).has_baseline else 0.0
    return Settings(
        clusters,
        options.basis,
        options.divergence,
        shrinkage if options.shrinkage is None else options.shrinkage,
        options.starts or max(starts, 1),
        may_converge=not options.epochs or job.validation is not None,
    )


def _run(
    name: str,
    make: Callable[[], ClusterTrainer],
    job: Job,
    limit: int,
    shrinkage: float,
    test: Evaluator | None = None,
) -> tuple[Epoch, ClusterTrainer]:
    """The trainer comes back with the best labels: by validation, or else by the objective."""
    made = cache(make)  # a run that a checkpoint holds whole is never prepared

    def prepare() -> Phase:
        trainer = made()
        predict = partial(trainer.predict, estimator=trainer.estimator_at(shrinkage))
        return trainer.job.error_phase(trainer, predict, NUMBERS, test)

    kept, state = job.driver.run(name, prepare, limit)
    trainer, which = made(), "labels" if kept.validation else "best_labels"
    trainer.set_labels(*(job.backend.to_device(part[which]) for part in state))
    for start in trainer.starts:
        start.finish_gathers()
    return kept, trainer


def _trial(job: Job, settings: Settings, chooses_shrinkage: bool) -> tuple[int, float, Labels]:
    """The final run's epochs, its shrinkage, and the labels that it goes on from."""
    shrinkage = settings.shrinkage
    kept, trainer = _run(
        "trial", lambda: ClusterTrainer(job.trial(), settings), job, MOST_EPOCHS, shrinkage
    )
    if chooses_shrinkage:
        shrinkage = _best_shrinkage(trainer)
    return min(kept.number, WARM_EPOCHS), shrinkage, trainer.labels()


def _best_shrinkage(trainer: ClusterTrainer) -> float:
    """With the labels fixed, a try costs no pass over the training ratings."""
    assert trainer.job.validation is not None
    evaluator = trainer.job.evaluator(trainer.job.validation, Target(("rmse",)))

    @cache
    def error(place: int) -> float:
        estimator = trainer.estimator_at(SHRINKAGES[place])
        return evaluator.errors_of(partial(trainer.predict, estimator=estimator))["rmse"]

    place = SHRINKAGES.index(SHRINKAGE)
    for step in (1, -1):
        while 0 <= place + step < len(SHRINKAGES) and error(place + step) < error(place):
            place += step
    log.info("Chose a shrinkage of %.3g on held-out ratings.", SHRINKAGES[place])
    return SHRINKAGES[place]


def _parameters(trainer: ClusterTrainer, shrinkage: float) -> CoClusteringParameters:
    """The first start is the one whose labels people see.

    After a cold start it has the least objective. A warm start keeps the old order, since each
    start numbers its clusters in its own way.
    """
    to_host = trainer.job.backend.to_host
    starts = trainer.starts
    if not trainer.job.warm_start:
        starts = sorted(starts, key=lambda start: start.objective)
    data = trainer.job.data

    def rows(sides: list[Clustering], counts: np.ndarray) -> ClusterRows:
        return ClusterRows(
            labels=np.stack([to_host(side.labels) for side in sides], axis=1),
            levels=to_host(sides[0].levels).copy(),
            sums=np.stack([to_host(side.sums) for side in sides], axis=1),
            summed=counts.copy(),
        )

    return CoClusteringParameters(
        block_sums=np.stack([start.blocks for start in starts]),
        block_ratings=trainer.space.block_ratings(starts[0].users, starts[0].items),
        users=rows([start.users for start in starts], data.user_counts),
        items=rows([start.items for start in starts], data.item_counts),
        span=data.span,
        estimator=trainer.estimator_at(shrinkage),
        shrinkage=shrinkage,
        has_baseline=trainer.settings.shrinkage > 0,
        mean=data.mean,
    )
