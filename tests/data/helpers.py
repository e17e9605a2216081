import numpy as np

ROWS = [(1, 10, 4.0), (1, 30, 3.5), (2, 10, 5.0), (2, 47, 1.5), (3, 50, 2.0), (3, 1070, 0.0)]


def triples(ratings):
    return list(zip(*(column.tolist() for column in ratings.to_arrays()), strict=True))


def lines(template, rows=ROWS):
    return "".join(template.format(u=u, i=i, r=r, n=n) + "\n" for n, (u, i, r) in enumerate(rows))


def random_triples(count, users, items, seed=0):
    random = np.random.default_rng(seed)
    columns = [random.integers(0, most, count) for most in (users, items)]
    return *columns, random.integers(0, 11, count) / 2


def last_wins(users, items, values):
    merged = dict(zip(zip(users.tolist(), items.tolist(), strict=True), values, strict=True))
    return sorted((*pair, value) for pair, value in merged.items())
