"""What a number in a column of times means: seconds, a finer unit, or a date such as 20240601."""

import time
from datetime import UTC, datetime

import numpy as np

UNITS = 1, 1e3, 1e6, 1e9  # seconds, ms, µs and ns: how many make a second
DAY = 86_400  # seconds
FINER_UNIT = 1e11  # a larger time is not in seconds: as those, it would be over 3,000 years


def tomorrow() -> float:
    """A later date is a slip or a placeholder."""
    return time.time() + DAY


def in_seconds(times: np.ndarray) -> np.ndarray:
    """An export may change to milliseconds, or to a finer unit."""
    while (is_finer := (times > FINER_UNIT) & (times < np.inf)).any():
        times = np.where(is_finer, times / 1000, times)
    return times


def as_moments(times: np.ndarray) -> np.ndarray:
    """Seconds, also from dates such as 20240601. A placeholder in the future becomes NaN."""
    dates = times[np.isfinite(times)]
    if len(dates) and dates.min() >= 1900_01_01 and dates.max() <= 9999_12_31:
        year, month, day = times // 10_000, times // 100 % 100, times % 100
        if not ((month < 1) | (month > 12) | (day < 1) | (day > 31)).any():
            times = ((year - 1970 + (month - 1) / 12) * 365.25 + day - 1) * DAY  # near enough
    times = in_seconds(times)
    return np.where(times < tomorrow(), times, np.nan)


def numbers_for(date: datetime) -> list[float]:
    """Every number that a column of times may have for `date`, which is UTC unless it says."""
    seconds = date.replace(tzinfo=date.tzinfo or UTC).timestamp()
    return [*(seconds * unit for unit in UNITS), float(f"{date:%Y%m%d}")]


def shown_time(moment: float) -> str:
    """A date, if in one of the units it falls between 1979 and 2096; or else the number."""
    for unit in UNITS:
        if 3e8 < moment / unit < 4e9:
            return f"{datetime.fromtimestamp(moment / unit, UTC):%Y-%m-%d %H:%M}"
    return f"the time {moment:.15g}"
