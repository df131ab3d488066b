"""From a relaxed plan to schedules. A schedule has a row for each step, and a setting for each input."""

import numpy as np

DWELLS = (1, 2, 3, 5, 8)  # steps for which a setting is held
THRESHOLDS = (0.5, 0.02, 0.25, 0.75)  # shares of the way to the next setting, past which that one is taken


def schedules(relaxed: np.ndarray, settings: list[np.ndarray]) -> list[np.ndarray]:
    """Several, since a mission's rules on switching, and its limits, may rule out any one."""
    pairs = list(zip(relaxed.T, settings))
    found = [[sum_up_rounding(*pair, dwell) for pair in pairs] for dwell in DWELLS]
    found += [[threshold_rounding(*pair, threshold) for pair in pairs] for threshold in THRESHOLDS]
    return [np.transpose(each) for each in found]


def sum_up_rounding(wanted: np.ndarray, values: np.ndarray, dwell: int = 1) -> np.ndarray:
    """Each step takes the setting that best keeps up with the relaxed input's sum (Sager, 2005).

    With a `dwell`, it looks so many steps ahead, and holds a new setting for as long.
    """
    chosen = np.empty(len(wanted))
    owed, step = 0.0, 0
    while step < len(wanted):
        ahead = wanted[step : step + dwell]
        value = values[np.abs(owed + ahead.sum() - len(ahead) * values).argmin()]
        held = slice(step, step + (1 if step and value == chosen[step - 1] else dwell))
        chosen[held] = value
        owed += (wanted[held] - value).sum()
        step = held.stop
    return chosen


def threshold_rounding(wanted: np.ndarray, values: np.ndarray, threshold: float) -> np.ndarray:
    return values[np.searchsorted(values[:-1] + threshold * np.diff(values), wanted)]
