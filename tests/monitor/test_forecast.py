"""`solve --data`: a forecast is read as it is meant, or refused."""

import numpy as np
import pytest

import stlc
from stlc.traces.forecast import read_forecast

pytestmark = pytest.mark.filterwarnings("error")
COLD = [12, 8, 3, 0, -3, -5]


def forecast(t, outside, declared="", horizon="6 step 0.25", time="t"):
    mission = stlc.parse(f"horizon {horizon} signal outside {declared} task always outside > 0")
    found = read_forecast(mission.problem, {time: t, "outside": outside})
    return found.times.tolist(), found.values[0].tolist()


def test_the_last_row_holds_for_one_more_step():
    assert forecast(range(6), COLD) == ([0, 1, 2, 3, 4, 5], COLD)
    with pytest.raises(stlc.StlcError, match="holds until t = 4.*`signal outside hold`"):
        forecast([0, 2], [12, 8])


def test_an_only_row_and_a_held_signal_last_for_ever():
    assert forecast([0], [12]) == ([0], [12])
    assert forecast([0, 2], [12, 8], "hold") == ([0, 2], [12, 8])


def test_the_first_row_is_time_zero_unless_it_is_negative():
    assert forecast(np.arange(6) + 7, COLD) == ([0, 1, 2, 3, 4, 5], COLD)
    assert forecast(range(-2, 6), [np.nan, 13, *COLD]) == ([0, 1, 2, 3, 4, 5], COLD)
    assert forecast([-3.5, -0.5, 2.5, 5.5], [1, 2, 3, 4]) == ([0, 2.5, 5.5], [2, 3, 4])


def test_changes_between_samples_are_kept():
    assert forecast([0, 1.05, 1.2, 3, 6, 7], [12, -30, 12, 12, 12, 0]) == ([0, 1.05, 1.2], [12, -30, 12])


def test_a_change_on_a_sample_has_that_samples_time():
    times, _ = forecast([7, 7.15, 7.3, 7.6], [1, 2, 3, 4], horizon="0.6 step 0.1")
    assert times == [0, 0.15, 3 * 0.1, 6 * 0.1]


@pytest.mark.parametrize("declared", ["", "hold"])
@pytest.mark.parametrize("stamps", [np.arange(6) * 60, np.arange(0, 360, 5), np.arange(6 * 3600 + 1)])
def test_a_smaller_unit_is_refused(stamps, declared):
    with pytest.raises(stlc.StlcError, match="unit of time is the likely cause"):
        forecast(stamps, stamps, declared)


def test_dates_count_in_seconds():
    start = np.datetime64("2025-03-01T00")
    assert forecast(start + np.arange(6).astype("m8[s]"), COLD) == ([0, 1, 2, 3, 4, 5], COLD)
    with pytest.raises(stlc.StlcError, match="dates count in seconds"):
        forecast(start + np.arange(6), COLD)


def test_a_long_forecast_is_cut_at_the_horizon():
    assert forecast([0, 100], [5, 5]) == ([0], [5])
    with pytest.warns(UserWarning, match="own unit"):
        assert forecast(range(8760), range(8760))[0] == [0, 1, 2, 3, 4, 5, 6]


def test_a_gap_is_refused():
    with pytest.raises(stlc.StlcError, match="`outside`: no finite value at time 3.1.*`signal outside hold`"):
        forecast([0, 3.1, 3.2, 6], [1, np.nan, 2, 2])


def test_a_stated_unit_is_the_missions_only_if_the_rows_end_near_the_horizon():
    assert forecast(range(6), COLD, time="t [h]") == ([0, 1, 2, 3, 4, 5], COLD)
    for stamps in (np.arange(6) * 60, np.arange(100)):
        with pytest.raises(stlc.StlcError, match="unit of time is `min`.*title the column just `t`"):
            forecast(stamps, stamps, time="Time (min)")


def test_stamps_since_1970_count_in_seconds():
    assert forecast(1_735_000_000_000 + 1000 * np.arange(6), COLD) == ([0, 1, 2, 3, 4, 5], COLD)


def test_the_last_of_the_rows_that_share_a_stamp_holds():
    assert forecast([0, 3, 3, 6], [1, 2, 3, 3]) == ([0, 3], [1, 3])
