"""Cells, outputs without a position, weights, biases and covariances."""

import numpy as np
import pytest

from ldps_engine import InputError, Observations, ResultWarning
from ldps_engine.model.grids import Grid
from ldps_engine.model.manifest import Manifest, Output
from ldps_engine.model.mesh import Mesh
from ldps_engine.observations.resolve import resolve_observations
from ldps_engine.sensors import locate_from_manifest

GRID = Grid(10, 10, 100, 100, units="m")
GRID_WITHOUT_COORDINATES = Grid(3, 1, 1, 1, mesh=Mesh((0, 1, 2), (0, 0, 0)))
HEAD = Output("head", units="m")
GAUGE = Output("gauge", units="m3/d", is_spatial=False)
COVARIANCE = np.array([[4, 1, 0.5], [1, 9, -1.25], [0.5, -1.25, 1]])
THREE_WELLS = "x,y,head\n1,1,1\n2,2,2\n3,3,3\n"


@pytest.fixture
def resolve_text(tmp_path):
    def resolve_text(text, outputs=(HEAD,), grid=GRID, **arguments):
        manifest = Manifest(name="test", grid=grid, latent=(1, 1, 1), outputs=outputs)
        (tmp_path / "wells.csv").write_text(text, encoding="utf-8")
        wells = Observations.read(tmp_path / "wells.csv", **arguments)
        resolved = resolve_observations(wells, manifest)
        assert resolve_observations(resolved, manifest) is resolved
        return resolved

    return resolve_text


def test_a_table_of_cells_needs_no_coordinates(resolve_text):
    wells = resolve_text("Well head survey\nname,Cell,head\n,,ft\nA,17,10\n#3,4,20\n", sigma=1)
    assert (wells.name, wells.cell.tolist()) == (("A", "#3"), [17, 4])
    np.testing.assert_allclose(wells.value, [3.048, 6.096])
    assert np.isnan([wells.x, wells.y]).all()


@pytest.mark.parametrize("cell", ["2", "0", "landfill B"])
def test_a_cell_column_beside_coordinates_is_listed_as_unused(resolve_text, cell):
    wells = resolve_text(f"x,y,head,note,cell\n5,6,1,dry year,{cell}\n", sigma=1)
    assert (wells.x[0], wells.y[0], wells.cell[0]) == (5, 6, 0)
    assert wells.warnings == (ResultWarning("unused_columns", "columns not used: 'note', 'cell'"),)


def test_a_grid_without_coordinates_uses_the_cell(resolve_text):
    wells = resolve_text("x (m),y,head,cell\n5,6,1,2\n", grid=GRID_WITHOUT_COORDINATES, sigma=1)
    assert wells.cell.tolist() == [2]
    assert np.isnan([wells.x, wells.y]).all()
    assert [warning.code for warning in wells.warnings] == ["unused_values"]


def test_a_cell_must_agree_with_the_coordinates_on_an_irregular_grid():
    grid = Grid(2, 1, 10, 10, column_widths=(5, 15))
    manifest = Manifest(name="test", grid=grid, latent=(1, 1, 1))
    with pytest.raises(InputError, match="is not in cell 1"):
        locate_from_manifest(Observations([12], [5], [1], sigma=1, cell=1), manifest)


@pytest.mark.parametrize("cell", ["0", "2.5", "-1", "B"])
@pytest.mark.parametrize("text", ["cell,head\n{},1\n", "x,y,cell,head\n,,{},1\n"])
def test_an_invalid_cell_is_rejected_where_it_is_needed(resolve_text, text, cell):
    with pytest.raises(InputError, match=f"line 2: cell is '{cell}'"):
        resolve_text(text.format(cell), sigma=1)


def test_a_name_selects_an_output_without_a_position(resolve_text):
    text = "name,x,y,layer,value,output\nGauge,7,8,1,100,\ngauge,5,6,0,1,head\n"
    wells = resolve_text(text, (HEAD, GAUGE), noise=0.1)
    assert wells.output == ("gauge", "head")
    np.testing.assert_array_equal([wells.x, wells.layer], [[np.nan, 5], [-1, 0]])
    np.testing.assert_allclose(wells.sigma, [10, 0.1])  # relative to each output's own rms
    assert [(warning.code, warning.rows) for warning in wells.warnings] == [("unused_values", (0,))]
    with pytest.raises(InputError, match=r"head \(line 2\): no output is named"):
        resolve_text("name,x,y,value\nhead,5,6,1\n", (HEAD, GAUGE), sigma=1)


@pytest.mark.parametrize(
    ("units", "model_units", "factor"),
    [
        *[(units, "m3/d", 86_400) for units in ("m³/s", "m^3/s", "cumecs")],
        *[(units, "m3/d", 86.4) for units in ("L/s", "l/s", "lps")],
        *[(units, "m3/d", 0.3048**3 * 86_400) for units in ("cfs", "CFS", "cubic feet per second")],
        ("gpm", "m3/d", 231 * 0.0254**3 * 1440),
        ("MGD", "ft3/d", 1e6 * 231 / 12**3),
        ("ML/d", "m3/d", 1000),
        *[(units, "mg/L", 1e-3) for units in ("µg/L", "ug/l")],
        ("mg/l", "kg/m3", 1e-3),
    ],
)
def test_flows_and_concentrations_are_converted(resolve_text, units, model_units, factor):
    outputs = (Output("q", units=model_units, is_spatial=False),)
    for text in (f"output,value ({units})\nq,2\n", f"output,value,unit\nq,2,{units}\n"):
        wells = resolve_text(text, outputs, sigma=1, bias_sigma=3)
        converted = np.r_[wells.value, wells.sigma, wells.bias_sigma]
        np.testing.assert_allclose(converted, np.array([2, 1, 3]) * factor, rtol=1e-12)
        assert wells.warnings == ()


def test_the_bias_option_fills_blank_cells_of_head_rows(resolve_text):
    text = "x,y,kind,head (ft),bias_sigma (cm)\n1,1,head,1,5\n1,1,head,1,\n1,1,log_k,1,\n"
    wells = resolve_text(text, sigma=1, bias_sigma=2)
    np.testing.assert_allclose(wells.bias_sigma, [0.05, 0.6096, 0])
    with pytest.raises(InputError, match="bias_sigma is given, but no head row is without one"):
        resolve_text("x,y,head,bias_sigma\n1,1,1,5\n", sigma=1, bias_sigma=2)


def test_a_bias_column_of_text_is_listed_as_unused(resolve_text):
    wells = resolve_text("x,y,head,bias_sigma\n1,1,1,unknown\n", sigma=1)
    assert [warning.message for warning in wells.warnings] == ["columns not used: 'bias_sigma'"]


def test_weight_zero_removes_a_row_from_every_column():
    columns = {"name": list("ABC"), "time": [1, 2, 3], "cell": [4, 5, 6], "bias_sigma": [7, 8, 9]}
    wells = Observations(value=[1, np.nan, 3], weight=[0.5, 0, 1], covariance=COVARIANCE, **columns)
    for key, column in columns.items():
        assert list(getattr(wells, key)) == column[::2]
    assert (wells.sigma.tolist(), wells.weight.tolist()) == ([2, 1], [0.5, 1])
    np.testing.assert_array_equal(wells.covariance, [[4, 0.5], [0.5, 1]])
    assert wells.warnings == (ResultWarning("zero_weight", "weight 0 excludes B"),)


def test_selected_rows_keep_their_columns_and_warnings():
    warnings = [ResultWarning("first", "", (0,)), ResultWarning("second", "", (1,))]
    dates = np.array(["2020-01-01", "2020-01-02", "2020-01-03"], "M8[D]")
    wells = Observations(
        value=[1, 2, 3], cell=[4, 5, 6], time=dates, covariance=COVARIANCE, warnings=warnings
    ).select_rows([2, 0])
    np.testing.assert_array_equal([wells.value, wells.cell, wells.sigma], [[3, 1], [6, 4], [1, 2]])
    np.testing.assert_array_equal(wells.date, dates[[2, 0]])
    np.testing.assert_array_equal(wells.covariance, [[1, 0.5], [0.5, 4]])
    assert wells.warnings == (ResultWarning("first", "", (1,)),)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sigma": 1, "weight": 2}, "sigma and weight conflict"),
        ({"weight": -1}, "weight must be finite and not negative"),
        ({"weight": 0}, "every row has weight 0"),
        ({"sigma": 1, "bias_sigma": -1}, "bias_sigma must be at least 0"),
        ({"sigma": 1, "cell": 1.5}, "cell must be an integer, counted from 1"),
        ({"sigma": 1, "covariance": COVARIANCE}, "row 0, row 1: σ is not the square root"),
        ({"noise": 1, "covariance": COVARIANCE}, "both noise and covariance"),
        ({"covariance": np.eye(2)}, r"shape \(2, 2\), not \(3, 3\)"),
        ({"covariance": np.triu(COVARIANCE)}, "must be symmetric"),
        ({"covariance": -COVARIANCE}, "not negative"),
    ],
)
def test_invalid_noise_arguments_are_rejected(arguments, message):
    with pytest.raises(InputError, match=message):
        Observations([1, 2, 3], [1, 2, 3], [1, 2, 3], **arguments)


def test_a_covariance_is_converted_with_the_values(resolve_text):
    text = "x,y,head,units,weight\n1,1,1,ft,\n1,1,,,0\n1,1,1,cm,\n"
    expected = COVARIANCE[::2, ::2] * np.outer([0.3048, 0.01], [0.3048, 0.01])
    for matrix in (COVARIANCE, COVARIANCE[::2, ::2]):
        np.testing.assert_allclose(resolve_text(text, covariance=matrix).covariance, expected)


@pytest.mark.parametrize(
    ("delimiter", "mark", "encoding"),
    [(" ", ".", "ascii"), (", ", ".", "utf-8-sig"), (";", ",", "cp1252"), ("\t", ",", "utf-16")],
)
def test_a_covariance_is_read_from_text(resolve_text, tmp_path, delimiter, mark, encoding):
    rows = (delimiter.join(f"{cell:.3f}".replace(".", mark) for cell in row) for row in COVARIANCE)
    (tmp_path / "c.txt").write_text("\r\n".join(["# m2", *rows, ""]), encoding, newline="")
    wells = resolve_text(THREE_WELLS, covariance=tmp_path / "c.txt")
    np.testing.assert_array_equal(wells.covariance, COVARIANCE)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        (b"a,b,c\n1,0,0\n0,1,0\n0,0,1\n", "line 1 does not have 4 numbers"),
        (b"1 0 0\n0 x 0\n0 0 1\n", "line 2: a cell is 'x'"),
        (b"\x93NUMPY\x01\x00", "cannot read the covariance"),
    ],
)
def test_an_invalid_covariance_file_is_named(resolve_text, tmp_path, content, message):
    if content is not None:
        (tmp_path / "c.txt").write_bytes(content)
    with pytest.raises(InputError, match=f"c.txt: .*{message}"):
        resolve_text(THREE_WELLS, covariance=tmp_path / "c.txt")
