"""Times and dates, from tables and from arrays, as a model receives them."""

from datetime import date, datetime, time, timedelta

import numpy as np
import openpyxl
import pandas as pd
import pytest

from ldps_engine import InputError, Observations
from ldps_engine.model.grids import Grid
from ldps_engine.model.manifest import Clock, Manifest, Output
from ldps_engine.observations.resolve import resolve_observations

START = datetime(2020, 1, 1)
DAYS = Clock("d", START.isoformat())
HEAD = Output("head", units="m", times=(0, 100, 400), modes=2)
STEADY_HEAD = Output("steady", units="m")


def make_manifest(*outputs, clock=DAYS):
    grid = Grid(10, 10, 100, 100, units="m")
    return Manifest(name="t", grid=grid, latent=(1, 1, 1), outputs=outputs or (HEAD,), clock=clock)


@pytest.fixture
def resolve_cells(tmp_path):
    """Resolve a table of one well, with the extra `heading` above `cells`."""

    def resolve_cells(heading, cells, manifest=None, units_row=""):
        manifest = manifest or make_manifest()
        rows = [f"name;x;y;head;{heading}", units_row, *(f"W1;5;5;1.5;{cell}" for cell in cells)]
        (tmp_path / "wells.csv").write_text("\n".join(filter(None, rows)), encoding="utf-8")
        wells = resolve_observations(Observations.read(tmp_path / "wells.csv", sigma=1), manifest)
        assert resolve_observations(wells, manifest) is wells
        return wells

    return resolve_cells


@pytest.mark.parametrize(
    "date_format",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%d/%m/%Y", "%-m/%-d/%Y", "%d.%m.%Y", "%-m/%-d/%y"),
        *("%d-%b-%Y", "%d-%b-%y", "%d %B %Y", "%B %-d, %Y", "%a, %d %b %Y", "%d%b%Y"),
        *("%Y-%m-%dT%H:%M:%S", "%Y-%m-%d %H:%M:%S.%f", "%d/%m/%Y %H:%M", "%-m/%-d/%Y %-I:%M %p"),
    ],
)
def test_random_dates_are_recovered_from_each_format(resolve_cells, date_format):
    minutes = np.random.default_rng(0).integers(400 * 1440, size=40)
    minutes -= 0 if "%M" in date_format else minutes % 1440
    cells = [(START + timedelta(minutes=int(count))).strftime(date_format) for count in minutes]
    wells = resolve_cells("Date", cells)
    np.testing.assert_allclose(wells.time, minutes / 1440, rtol=1e-14)
    assert wells.warnings == ()


@pytest.mark.parametrize(
    ("heading", "cells", "expected"),
    [
        ("time", ["31", "45,5"], [31, 45.5]),
        ("time (h)", ["36", "48"], [1.5, 2]),
        ("Time [Days]", ["36"], [36]),
        ("time_min", ["720"], [0.5]),
        ("time in years", ["1"], [365.25]),
        ("time", ["2020-02-01", "15 Sept 2020", "March 1st, 2020"], [31, 258, 60]),
        ("datetime", ["01/02/2020", "15/02/2020"], [31, 45]),
        ("Sample date", ["01/02/2020", "02/15/2020"], [1, 45]),
        ("date", ["01/01/2020", "02/02/2020"], [0, 32]),
        ("date (dd/mm/yyyy)", ["01/02/2020"], [31]),
        ("Date [MM/DD/YY]", ["01/02/20"], [1]),
        (
            "date;time",
            ["2020-02-01;06:00", "2020-02-01;6:00 PM", "2020-02-02;"],
            [31.25, 31.75, 32],
        ),
        ("date;time", ["2020-02-01;31.5", ";40", "2020-02-02;"], [31.5, 40, 32]),
    ],
)
def test_times_are_converted_to_simulation_time(resolve_cells, heading, cells, expected):
    wells = resolve_cells(heading, cells)
    assert wells.time.tolist() == expected
    assert np.isnat(wells.date).all()
    assert wells.warnings == ()


@pytest.mark.parametrize(
    ("heading", "units", "cell", "expected"),
    [("time", "h", "12", 0.5), ("date", "dd/mm/yyyy", "01/02/2020", 31)],
)
def test_a_row_of_units_applies_to_time(resolve_cells, heading, units, cell, expected):
    assert resolve_cells(heading, [cell], units_row=f";;;;{units}").time.tolist() == [expected]


INVALID_TIMES = [
    ("date", ["01/01/2020", "01/02/2020"], "line 3: .*'01/02/2020' could have the day or the mo"),
    ("date", ["15/01/2020", "01/16/2020"], "line 2.* the day first, and line 3.* the month first"),
    ("date (mm/dd/yyyy)", ["15/01/2020"], "does not have the month first"),
    ("date", ["2020-01-02", "15/02/2020"], "line 2.*may have swapped its day and month"),
    ("date", ["2020-02-30"], "line 2: the time '2020-02-30' is not a date"),
    ("date", ["2020-02"], "is not a date"),
    ("date", ["today"], "is not a date"),
    ("date", ["43845"], "the date '43845' is a number"),
    ("time", ["2020-01-15", "30"], "line 3: the time '30' is not a date"),
    ("time", ["10:30"], "is not a date"),
    ("time", ["spring survey"], "is not a date"),
    ("time (m)", ["3"], "'m' is not a unit of time"),
    ("time (days since 2019-01-01)", ["3"], "is not a unit of time"),
    ("date;time", ["2020-02-01;1030"], "the time and the date differ"),
    ("date;Date", ["2020-02-01;2020-03-01"], "could both be date"),
    ("date", ["2019-12-31"], "W1 .line 2.: the date 2019-12-31 is outside.*2020-01-01 to 2021-02"),
]


@pytest.mark.parametrize(("heading", "cells", "message"), INVALID_TIMES)
def test_an_invalid_time_is_an_error_only_with_a_time_axis(resolve_cells, heading, cells, message):
    with pytest.raises(InputError, match=message):
        resolve_cells(heading, cells)
    wells = resolve_cells(heading, cells, make_manifest(STEADY_HEAD))
    assert np.isnan(wells.time).all()
    [warning] = wells.warnings
    assert warning.code == "unused_columns"
    assert all(repr(name) in warning.message for name in heading.split(";"))


def test_an_unused_time_does_not_affect_the_decimal_mark(tmp_path):
    (tmp_path / "wells.csv").write_text("x;y;head;time\n0,5;0,5;1,234;10.30\n")
    assert Observations.read(tmp_path / "wells.csv", sigma=1).value.tolist() == [1.234]


@pytest.mark.parametrize("clock", [Clock("d"), Clock("1", "2020-01-01")])
def test_a_date_needs_a_start_date_and_time_units(resolve_cells, clock):
    with pytest.raises(InputError, match=r"W1 .*START_DATE_TIME.*simulator\.start_date"):
        resolve_cells("date", ["2020-01-15"], make_manifest(clock=clock))


def test_time_units_need_those_of_the_model(resolve_cells):
    with pytest.raises(InputError, match="cannot convert time from 'h'"):
        resolve_cells("time (h)", ["3"], make_manifest(clock=Clock()))


def test_a_time_zone_is_reported(resolve_cells):
    wells = resolve_cells("timestamp", ["2020-01-02T06:00:00+01:00", "2020-01-02T12:00:00Z"])
    assert wells.time.tolist() == [1.25, 1.5]
    assert [warning.code for warning in wells.warnings] == ["time_zone"]


def test_workbook_cells_hold_dates_and_times_of_day(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["x", "y", "head", "date", "time"])
    workbook.active.append([5, 5, 1.5, date(2020, 2, 1), time(6)])
    workbook.active.append([5, 5, 1.5, datetime(2020, 3, 1, 18), None])
    workbook.save(tmp_path / "wells.xlsx")
    wells = Observations.read(tmp_path / "wells.xlsx", sigma=1)
    assert resolve_observations(wells, make_manifest()).time.tolist() == [31.25, 60.75]


def test_a_data_frame_is_read_as_a_table():
    dates = pd.DatetimeIndex(["2020-02-01", "2020-03-01 18:00"], name="Date")
    frame = pd.DataFrame({"X": 5, "Y": 5.5, "head (ft)": [10, 20], "sd": [1, np.nan]}, dates)
    wells = resolve_observations(Observations.read(frame, sigma=2), make_manifest())
    np.testing.assert_allclose(
        [wells.time, wells.value, wells.sigma], [[31, 60.75], [3.048, 6.096], [0.3048, 0.6096]]
    )


@pytest.mark.parametrize(
    "times",
    [
        [31, 60.75, None],
        ["31", "60.75", ""],
        ["2020-02-01", "1 Mar 2020 18:00", None],
        [date(2020, 2, 1), datetime(2020, 3, 1, 18), pd.NaT],
        np.array(["2020-02-01", "2020-03-01T18", "NaT"], "M8[ns]"),
        pd.Series(pd.to_datetime(["2020-02-01 00:00", "2020-03-01 18:00", None])),
    ],
)
def test_the_constructor_takes_numbers_and_dates(times):
    outputs = ["head", "head", "steady"]
    wells = Observations([5] * 3, [5] * 3, [1] * 3, sigma=1, output=outputs, time=times)
    wells = resolve_observations(wells, make_manifest(HEAD, STEADY_HEAD))
    np.testing.assert_array_equal(wells.time, [31, 60.75, np.nan])
    assert wells.warnings == ()


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (np.array([1], "m8[h]"), "not timedelta64"),
        (["01/02/2020"], "row 0: .* the day or the month first"),
        ([1, 2], "time has shape"),
    ],
)
def test_the_constructor_rejects_invalid_times(times, message):
    with pytest.raises(InputError, match=message):
        Observations([5], [5], [1], sigma=1, time=times)


def test_a_time_on_an_output_without_times_is_reported():
    wells = Observations([5, 5], [5, 5], [1, 1], sigma=1, output=["head", "steady"], time=30)
    wells = resolve_observations(wells, make_manifest(HEAD, STEADY_HEAD))
    np.testing.assert_array_equal(wells.time, [30, np.nan])
    assert [(warning.code, warning.rows) for warning in wells.warnings] == [("unused_values", (1,))]


@pytest.mark.parametrize(
    ("heading", "cells", "is_reported"),
    [
        ("time", ["30", "60"], True),
        ("date", ["2020-01-15", "2020-02-15"], True),
        ("date", ["2020-01-15", "2020-01-15"], False),
    ],
)
def test_a_series_on_an_output_without_times_is_reported(
    resolve_cells, heading, cells, is_reported
):
    wells = resolve_cells(heading, cells, make_manifest(STEADY_HEAD))
    assert ("no_time_axis" in [warning.code for warning in wells.warnings]) == is_reported


def test_wells_with_one_date_each_are_not_a_series():
    wells = Observations([5, 150], [5, 5], [1, 1], sigma=1, time=["2020-01-15", "2020-02-15"])
    wells = resolve_observations(wells, make_manifest(STEADY_HEAD))
    assert [warning.code for warning in wells.warnings] == ["unused_columns"]


def test_serial_numbers_of_dates_are_reported(resolve_cells):
    cells = ["43845", "43876"]  # 2020-01-15 and 2020-02-15
    with pytest.raises(InputError, match=r"line 2.*serial number of a date"):
        resolve_cells("time", cells)
    output = Output("head", units="m", times=(0, 1e7), modes=2)
    manifest = make_manifest(output, clock=Clock("s", START.isoformat()))
    [warning] = resolve_cells("time", cells, manifest).warnings
    assert warning.code == "serial_dates"
    assert resolve_cells("time (s)", cells, manifest).warnings == ()
    assert resolve_cells("time", [*cells, "500"], manifest).warnings == ()


FINAL_HEAD = Output("head", units="m", time_span=(31, 31))


@pytest.mark.parametrize(
    ("heading", "cell", "output"),
    [
        ("time", "31", FINAL_HEAD),
        ("time (h)", "744", FINAL_HEAD),
        ("time", "", FINAL_HEAD),
        ("date", "2020-02-01", FINAL_HEAD),
        ("date", "2020-01-31", FINAL_HEAD),  # the day that ends at time 31
        ("date", "2020-01-12 09:30", Output("head", units="m", time_span=(0, 31))),
    ],
)
def test_a_time_in_the_span_of_an_output_is_accepted(resolve_cells, heading, cell, output):
    wells = resolve_cells(heading, [cell], make_manifest(output))
    assert np.isnan(wells.time).all()
    assert not wells.warnings


@pytest.mark.parametrize(
    ("heading", "cell", "clock", "cause"),
    [
        ("time", "10", DAYS, r"only at time 31 d \(2020-02-01\)"),
        ("time (h)", "31", DAYS, "another time"),
        ("date", "2020-01-30", DAYS, "another time"),
        ("date", "2020-02-02", DAYS, "another time"),
        ("date", "2020-01-31 12:00", DAYS, "another time"),
        ("date", "2020-02-01", Clock("d"), "no start date"),
        ("date", "spring", DAYS, "spring"),
    ],
)
def test_a_time_outside_the_span_of_an_output_is_rejected(
    resolve_cells, heading, cell, clock, cause
):
    with pytest.raises(InputError, match=f'{cause}.*periods = "all"'):
        resolve_cells(heading, [cell], make_manifest(FINAL_HEAD, clock=clock))
