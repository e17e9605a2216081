"""Slow float64 statements of the losses and of the SGD update."""

import numpy as np
from scipy.special import xlogy

SLOPES = {
    "squared": lambda score, value: (value - score) ** 2 / 2,
    "absolute": lambda score, value: abs(value - score),
    "kl": lambda score, value: xlogy(value, value / score) - value + score,
    "logistic": lambda score, value: np.logaddexp(0, -value * score),
    "hinge": lambda score, value: max(1 - value * score, 0),
    "squared-hinge": lambda score, value: max(1 - value * score, 0) ** 2 / 2,
}


def slope(loss, score, value, step=1e-6):
    """By finite differences."""
    return (SLOPES[loss](score - step, value) - SLOPES[loss](score + step, value)) / (2 * step)


def sgd(rule, step_sizes, users, items, triples):
    """Updates (factors, terms) of both sides in place, rating by rating. Returns the loss."""
    total = 0.0
    for user, item, value in triples:
        p, q = users[0][user].copy(), items[0][item].copy()
        score = step_sizes.intercept + users[1][user, 0] + items[1][item, 0] + p @ q
        total += SLOPES[rule.loss](score, value)
        pull = np.clip(slope(rule.loss, score, value), -8, 8)
        for (factors, terms), row, decay, other in (
            (users, user, step_sizes.user_decay, q),
            (items, item, step_sizes.item_decay, p),
        ):
            share = terms[row, 1]
            new = (1 - decay.per_rating - decay.per_row * share) * factors[row]
            new += step_sizes.rate * pull * other
            new = np.sign(new) * np.maximum(abs(new) - step_sizes.rate * rule.l1, 0)
            factors[row] = np.maximum(new, 0) if rule.non_negative else new
            terms[row, 0] = (1 - decay.bias * share) * terms[row, 0] + step_sizes.bias_rate * pull
    return total
