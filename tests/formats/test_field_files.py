"""`read_fields` on files that the tests write cell by cell, from each format's specification."""

import itertools
from pathlib import Path

import numpy as np
import pytest
import xarray

from ldps_engine import InputError
from ldps_engine.formats import read_fields
from support.model_factories import SITE_GRID, make_posterior

SHAPE = 2, 3, 4
# The digits are realisation, layer from the top, row from the south and column.
FIELDS = np.tensordot([1000.0, 100, 10, 1], np.indices((2, *SHAPE)), 1) + 0.5
SHARED_DATA = Path(__file__).parents[3] / "shared" / "data"


def list_cells(layers=(0, 1), rows=(0, 1, 2)):
    return list(itertools.product(layers, rows, range(4)))


def write_file(directory, name, text):
    (directory / name).write_text(text, newline="")
    return directory / name


def require_shared_file(name):
    if not (SHARED_DATA / name).exists():
        pytest.skip(f"{name} is not in ../shared/data")
    return SHARED_DATA / name


@pytest.mark.parametrize("index", [np.s_[:], np.s_[0], np.s_[:, 0], np.s_[0, 0]])
def test_numpy_arrays_may_omit_axes(tmp_path, index):
    array = FIELDS[index]
    shape = SHAPE if index in (np.s_[:], 0) else (1, 3, 4)
    np.save(tmp_path / "a.npy", np.asfortranarray(array))
    np.savez_compressed(tmp_path / "a.NPZ.npz", other=[1], K=array[..., ::-1, :])
    expected = array.reshape(-1, *shape)
    np.testing.assert_array_equal(read_fields(tmp_path / "a.npy", shape), expected)
    np.testing.assert_array_equal(
        read_fields(tmp_path / "a.NPZ.npz", shape, "k", "north"), expected
    )


@pytest.mark.parametrize("engine", ["h5netcdf", "scipy"])
@pytest.mark.parametrize(("name", "levels"), [("z", [-5, -15]), ("depth", [5, 15])])
@pytest.mark.parametrize("reverse", ["x", "y", "level"])
def test_netcdf_axes_follow_names_and_coordinates(tmp_path, engine, name, levels, reverse):
    coords = {name: levels, "y": [10, 20, 30], "x": [5, 6, 7, 8]}
    array = xarray.DataArray(FIELDS, coords, ("real", *coords), "k")
    array = array.isel({name if reverse == "level" else reverse: slice(None, None, -1)})
    array.transpose("x", "real", "y", name).to_netcdf(tmp_path / "a.nc", engine=engine)
    np.testing.assert_array_equal(read_fields(tmp_path / "a.nc", SHAPE), FIELDS)


def test_netcdf_coordinates_may_be_out_of_order(tmp_path):
    coords = {"layer": [1, 2], "y": np.uint8([10, 20, 30]), "x": [5, 6, 7, 8]}
    array = xarray.DataArray(FIELDS, coords, ("real", *coords), "k")
    array.isel(y=[2, 0, 1], x=[0, 2, 1, 3]).to_netcdf(tmp_path / "a.nc")
    np.testing.assert_array_equal(read_fields(tmp_path / "a.nc"), FIELDS)


@pytest.mark.parametrize("degrees", [0, 30, 170])
def test_netcdf_as_flopy_exports_it(tmp_path, degrees):
    """Rows start in the north, which only the map coordinates of the centres show."""
    row, column = np.indices(SHAPE[1:])
    points = (column - 1j * row) * np.exp(1j * np.radians(degrees))
    file = xarray.Dataset({"hk": (("layer", "y", "x"), FIELDS[0, :, ::-1])}, {"layer": [0, 1]})
    file["x_proj"], file["y_proj"] = (("y", "x"), points.real), (("y", "x"), points.imag)
    file.to_netcdf(tmp_path / "a.nc")
    np.testing.assert_array_equal(read_fields(tmp_path / "a.nc"), FIELDS[:1])


def test_netcdf_as_modflow_6_exports_it(tmp_path):
    """The z coordinate is the layer number."""
    coords = {
        "z": ("z", [1.0, 2.0], {"units": "layer"}),
        "y": ("y", [25.0, 15.0, 5.0], {"bounds": "y_bnds"}),
    }
    heads = ("run", "time", "z", "y", "x"), FIELDS[:, None, :, ::-1]
    bounds = ("y", "bnd"), [[20, 30], [10, 20], [0, 10]]
    xarray.Dataset({"head": heads, "y_bnds": bounds}, coords).to_netcdf(tmp_path / "a.nc")
    np.testing.assert_array_equal(read_fields(tmp_path / "a.nc"), FIELDS)


def test_a_rotated_result_reads_as_a_stack(tmp_path):
    post = make_posterior(SITE_GRID)
    post.save(tmp_path / "p.nc")
    np.testing.assert_array_equal(read_fields(tmp_path / "p.nc", None, "log_k"), post.samples)
    with pytest.raises(InputError, match="start in the south"):
        read_fields(tmp_path / "p.nc", None, "log_k", "north")


@pytest.mark.parametrize(
    ("header", "shape"),
    [
        ("SGSIM run of 12 03 2024/x\n1\nvalue\n", SHAPE),
        ("\ufeff4 3 2\r\n1\r\nvalue\r\n", None),
        ("site (4x3x2)\n1\nvalue\n", None),
        ("title\n 1 4 3 2 0.5 0.5 0.5 1 1 1 2\nvalue\n", None),
    ],
)
def test_gslib_starts_at_the_bottom_south_west(tmp_path, header, shape):
    lines = [f"{field[cell]:.5E}\n" for field in FIELDS for cell in list_cells(layers=(1, 0))]
    path = write_file(tmp_path, "a.gslib", header + "".join(lines).replace("E", "D"))
    np.testing.assert_array_equal(read_fields(path, shape), FIELDS)


def test_gslib_columns_are_realisations_only_by_name(tmp_path):
    body = "".join(f"{FIELDS[0][cell]} {FIELDS[1][cell]}\n" for cell in list_cells(layers=(1, 0)))
    path = write_file(tmp_path, "a.sgems", "4 3 2\n2\nk__real0\nk__real1\n" + body)
    np.testing.assert_array_equal(read_fields(path), FIELDS)
    path = write_file(tmp_path, "a.out", "4 3 2\n2\nporosity\nk\n" + body.replace("1123.5", "-999"))
    expected = np.where(FIELDS[1:] == 1123.5, np.nan, FIELDS[1:])
    np.testing.assert_array_equal(read_fields(path, variable="K"), expected)
    with pytest.raises(InputError, match=r"which `variable`.*porosity, k"):
        read_fields(path)


def test_gslib_lines_with_coordinates_come_in_any_order(tmp_path):
    rng = np.random.default_rng(0)
    lines = [
        f"{10 * j - 999} {5 * i} {-k} {field[k, j, i]}\n"
        for field in FIELDS
        for k, j, i in rng.permutation(list_cells())
    ]
    header = "points\n4\nY\nX\nZ\nk\n"
    path = write_file(tmp_path, "a.gslib", header + "".join(lines))
    np.testing.assert_array_equal(read_fields(path), FIELDS)
    single_layer_lines = [f"{i} {j} {FIELDS[0, 0, j, i]}\n" for i in range(4) for j in (2, 1, 0)]
    path = write_file(
        tmp_path, "a.gslib", "z is the value\n3\nx\ny\nz\n" + "".join(single_layer_lines)
    )
    np.testing.assert_array_equal(read_fields(path), FIELDS[:1, :1])
    for invalid_lines in lines[1:], lines[:1] + lines[:-1], []:
        with pytest.raises(InputError, match="not the cells of a complete"):
            read_fields(write_file(tmp_path, "a.gslib", header + "".join(invalid_lines)), SHAPE)


def test_candidate_names_apply_only_to_files_with_several_arrays(tmp_path):
    candidates, flags = ("active", "actnum"), "ACTNUM\n0 23*1 /\n"
    for text in f"PERMX\n24*5 /\n{flags}", flags.replace("ACTNUM", "FLAGS"):
        assert read_fields(write_file(tmp_path, "a.inc", text), SHAPE, candidates).sum() == 23
    with pytest.raises(InputError, match="no 'active' or 'actnum': there are PERMX, PORO"):
        read_fields(write_file(tmp_path, "a.inc", "PERMX\n24*5 /\nPORO\n24*1 /"), SHAPE, candidates)


@pytest.mark.parametrize(("coord", "axes"), list(itertools.product((1, -1), repeat=2)))
def test_grdecl_rows_follow_its_pillars(tmp_path, coord, axes):
    rows = (0, 1, 2)[:: coord * axes]
    pillars = "\n".join(f"{i} {coord * j} 0 {i} {coord * j} 9" for j in range(4) for i in range(5))
    values = " -- a/b\n".join(str(FIELDS[0][cell]) for cell in list_cells(rows=rows))
    text = (
        f"NOECHO\nMAPAXES\n{-0.5 * axes} {0.87 * axes} 0 0 0.87 0.5 /\n"
        "TITLE\nA site\nSPECGRID\n4 3 2 1 F /\nGRIDUNIT\nMETRES /\nNOGGF\n"
        f"COORD\n{pillars}\n/\nPORO\n22*0.25 2* / the rest\nPERMX {values}/\n"
        "COPY\nPERMX PERMY /\n/\nECHO\n"
    )
    path = write_file(tmp_path, "a.GRDECL", text)
    np.testing.assert_array_equal(read_fields(path), FIELDS[:1])
    np.testing.assert_array_equal(read_fields(path, None, "poro").flat[:8], [0.25] * 8)
    assert np.isnan(read_fields(path, None, "poro")).sum() == 2


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.inc", "PERMX\n23*1 /", "23 values for 4 × 3 × 2"),
        ("a.inc", "PERMX\n24*1", "truncated"),
        ("a.inc", "PERMX\n23*1 1,5 /", "'1,5' is not a number; use decimal points"),
        ("a.inc", "PERMX\n-3*1 /", r"'-3\*1' is not a number"),
        ("a.inc", "PERMX\n4000000000*1 /", "over the limit"),
        ("a.inc", "PERMX\n24*1 /\nMULTIPLY\n'PERMX' 2 /\n/", "MULTIPLY changes PERMX"),
        ("a.inc", "PERMX\n24*1 /\nBOX\n1 4 1 3 1 2 /\nPERMX\n24*2 /\nENDBOX", "BOX"),
        ("a.inc", "DIMENS\n3 4 2 /\nPERMX\n24*1 /", "3 × 4 × 2 cells .* not 4 × 3 × 2"),
        ("a.inc", "-- PERMX", "no array"),
        ("a.inc", "PERMX\n24*1 /".encode("utf-16-le").decode(), "not text in ASCII or UTF-8"),
        ("a.gslib", "\n", "is empty"),
        ("a.gslib", "title\n1\nk\n1\n2\n", "2 values are not whole fields"),
        ("a.gslib", "1.5\n2.5\n3.5\n", "second line"),
        ("a.npy", "1 2 3", "damaged"),
        ("a.npz", "1 2 3", "damaged"),
        ("a.nc", "1 2 3", "damaged"),
        ("a.xlsx", "", "must end in"),
    ],
)
def test_an_invalid_file_is_rejected_with_the_cause(tmp_path, name, text, message):
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        read_fields(write_file(tmp_path, name, text), SHAPE)


def test_arrays_that_are_not_fields_are_rejected(tmp_path):
    path = tmp_path / "a.npy"
    for array, message in (FIELDS.swapaxes(2, 3), "is not 4 × 3"), (FIELDS.astype(object), "NumPy"):
        np.save(path, array)
        with pytest.raises(InputError, match=message):
            read_fields(path, SHAPE)
    with path.open("wb") as file:
        for field in FIELDS:
            np.save(file, field)
    with pytest.raises(InputError, match="one after another"):
        read_fields(path, SHAPE)
    with path.open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (10**6, 128, 128)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(InputError, match="over the limit"):
        read_fields(path)


def test_strebelles_channels_run_along_x():
    [[image]] = read_fields(require_shared_file("training_images/ti_strebelle.sgems"))
    assert image.shape == (250, 250) and set(image.flat) == {0, 1}
    assert np.abs(np.diff(image, axis=0)).sum() > 2 * np.abs(np.diff(image, axis=1)).sum()


def test_spe10_is_layered():
    [k] = read_fields(require_shared_file("spe10/PERM_SPE10MODEL1.INC"), (20, 1, 100), "PERMZ")
    assert (k[0, 0, 1], k.min(), k.max()) == (84.4631, 0.001, 998.9154)
    assert np.diff(np.log(k), axis=0).std() > 2 * np.diff(np.log(k), axis=2).std()
