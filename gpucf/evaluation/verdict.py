"""What a model's held-out scores come to, in plain words."""

from collections.abc import Iterator
from typing import NamedTuple

from gpucf.evaluation.metrics import BASELINE, RECENT, badness, ndcg_name
from gpucf.evaluation.scores import Evaluation
from gpucf.options.serving import DEFAULT_LENGTH
from gpucf.trained.model import TrainedModel

# Shares of the baseline's score within which a model only ties it. NDCG is far the noisier.
LISTS_TIE, ERRORS_TIE = 0.05, 0.005
FEW = {"ranked_users": 200, "pairs": 1000}
BETTER, TIED, WORSE = "better than", "about as good as", "worse than"


class _Comparison(NamedTuple):
    subject: str
    rival: str
    metric: str
    ours: float
    theirs: float
    tie: float

    @property
    def outcome(self) -> str:
        gain = badness(self.metric, self.theirs) - badness(self.metric, self.ours)
        if abs(gain) <= self.tie * abs(self.theirs):
            return TIED
        return BETTER if gain > 0 else WORSE

    def __str__(self) -> str:
        change = f" ({self.ours / self.theirs - 1:+.1%})" if self.theirs else ""
        return (
            f"Its {self.subject} are {self.outcome} those of {self.rival}: "
            f"{self.metric} is {self.ours:.4f} against {self.theirs:.4f}{change}."
        )


def verdict(model: TrainedModel, scores: Evaluation, from_training: bool) -> list[str]:
    """A headline, a sentence for each baseline, and then any reasons for doubt."""
    if not (comparisons := list(_comparisons(model, scores))):
        return [
            "There are no held-out scores, so nothing here says how good this model is.",
            "Train with --test-size, or give held-out ratings: gpucf report MODEL RATINGS.",
        ]
    doubts = _doubts(model, scores, from_training)
    return [_headline(comparisons), *map(str, comparisons), *doubts]


def _comparisons(model: TrainedModel, scores: Evaluation) -> Iterator[_Comparison]:
    ndcg = ndcg_name(DEFAULT_LENGTH)
    rivals = [
        ("lists", "popularity", ndcg, BASELINE, LISTS_TIE),
        ("lists", "recent popularity", ndcg, BASELINE + RECENT, LISTS_TIE),
    ]
    if errors := model.target.metrics:
        rivals.append(("predictions", "biases alone", errors[0], BASELINE, ERRORS_TIE))
    for subject, rival, metric, prefix, tie in rivals:
        if prefix + metric in scores:
            yield _Comparison(subject, rival, metric, scores[metric], scores[prefix + metric], tie)


def _headline(comparisons: list[_Comparison]) -> str:
    """The lists come first, and for each subject the bad news."""
    sentences = []
    for subject in dict.fromkeys(one.subject for one in comparisons):
        own = [one for one in comparisons if one.subject == subject]
        clauses = [
            f"{verb} {' and '.join(rivals)}"
            for outcome, verb in ((WORSE, "lose to"), (TIED, "only tie"), (BETTER, "beat"))
            if (rivals := [one.rival for one in own if one.outcome == outcome])
        ]
        sentences.append(f"The {subject} {', but '.join(clauses)}.")
    return " ".join(sentences)


def _doubts(model: TrainedModel, scores: Evaluation, from_training: bool) -> Iterator[str]:
    if ndcg_name(DEFAULT_LENGTH) not in scores:
        yield "Its lists were not scored."
    for name, least in FEW.items():
        if scores.get(name, least) < least:
            count = f"{name.replace('_', ' ')} ({scores[name]:,})"
            yield f"With so few {count}, chance could change this verdict."
    if from_training and model.is_tested_on_the_past and model.recent_counts is not None:
        yield (
            "The test ratings were drawn at random, which misjudges lists. To see how they "
            "do on the future, train with --split time."
        )
    if from_training:
        later = ", before the model was updated" if model.summary.get("updates") else ""
        yield f"These scores were measured in training{later}."
    elif model.seen is None and model.split is None:
        yield (
            "The model does not list its training pairs, so none could be left out. "
            "Any among these ratings flatter it."
        )
