"""Units, layer numbers and noise levels of a table, as a model receives them."""

import numpy as np
import pytest

from ldps_engine import InputError, Observations
from ldps_engine.model.grids import Grid
from ldps_engine.model.manifest import Field, Manifest, Output
from ldps_engine.sensors import locate_from_manifest, resolve_observations

HEAD = Output("head", units="m")
CONCENTRATION = Output("concentration", units="mg/L")


def make_manifest(*outputs, units="m", layers=1, transform="ln"):
    return Manifest(
        name="test",
        grid=Grid(10, 10, 100, 100, layers, units=units),
        latent=(1, 1, 1),
        unknown=Field(transform, "m/d"),
        outputs=outputs or (Output("head", layers, units),),
    )


@pytest.fixture
def resolve_text(tmp_path):
    def resolve_text(text, manifest=None, **arguments):
        manifest = manifest or make_manifest()
        (tmp_path / "wells.csv").write_text(text, encoding="utf-8")
        wells = Observations.read(tmp_path / "wells.csv", **arguments)
        resolved = resolve_observations(wells, manifest)
        assert resolve_observations(resolved, manifest) is resolved
        return resolved

    return resolve_text


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("x,y,head (m),sigma (cm)", (100, 200, 50, 0.05)),
        ("x,y,head,sigma [mm]", (100, 200, 50, 0.005)),
        ("x,y,head,sigma_cm", (100, 200, 50, 0.05)),
        ("x,y,head (ft),sigma", (100, 200, 15.24, 1.524)),
        ("x,y,Head (Feet NAVD 88),sigma (in)", (100, 200, 15.24, 0.127)),
        ('x,y,"head\n(ft amsl)",sigma (m)', (100, 200, 15.24, 5)),
        ("X_FT,Y_FT,head in ft,SD (ft)", (30.48, 60.96, 15.24, 1.524)),
        ("x (km),y,head (m a.s.l.),sigma (-)", (1e5, 2e5, 50, 5)),
        ("Easting (UTM 14N),Northing (UTM 14N),head (mAOD),σ (M)", (100, 200, 50, 5)),
        ("x,y,head (ft-msl),sigma (m+NAP)", (100, 200, 15.24, 5)),
        ("x,y,head (masl),sigma (yard)", (100, 200, 50, 4.572)),
        ("x,y,head (m ü. NHN),sigma", (100, 200, 50, 5)),
        ("x,y,head,sigma\nft,ft,cm,mm", (30.48, 60.96, 0.5, 0.005)),
        ("x,y,head,sigma\n,,,(cm)", (100, 200, 50, 0.05)),
        ("x,y,head,sigma\n# m,m,ft,ft", (100, 200, 15.24, 1.524)),
        ("x,y,head (ft),weight", (100, 200, 15.24, 0.3048 / 5)),
        ("x,y,head (m RL),sigma (± m)", (100, 200, 50, 5)),
        ("x,y,head (ftRL),sigma (±cm)", (100, 200, 15.24, 0.05)),
        ("x,y,head (m s.l.m.),sigma (+/- cm)", (100, 200, 50, 0.05)),
        ("x,y,head (2020-06-01),sigma (1σ)", (100, 200, 50, 5)),
        ("x,y,head (ft above mean sea level),sigma", (100, 200, 15.24, 1.524)),
        ("x,y,head,weight (1/cm)", (100, 200, 50, 0.002)),
    ],
)
def test_units_are_converted_to_the_models(resolve_text, header, expected):
    wells = resolve_text(f"{header}\n100,200,50,5\n")
    np.testing.assert_allclose(np.r_[wells.x, wells.y, wells.value, wells.sigma], expected)
    assert wells.warnings == ()


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("x (BNG),y (LV95),head (steady state),sigma (assumed)", (100, 200, 50, 5)),
        ("x (east),y,head (in June),sigma", (100, 200, 50, 5)),
        ("X (km E),Northing (m NZTM),head (m DVR90),sigma (cm)", (1e5, 200, 50, 0.05)),
        ("x,y,head (ft H2O),sigma", (100, 200, 15.24, 1.524)),
        ("x,y,head (elevation in feet),sigma", (100, 200, 15.24, 1.524)),
        ("x,y,head,sigma\nm BNG,m BNG,ft elevation,", (100, 200, 15.24, 1.524)),
    ],
)
def test_a_remark_beside_a_unit_is_ignored_with_a_warning(resolve_text, header, expected):
    wells = resolve_text(f"{header}\n100,200,50,5\n")
    np.testing.assert_allclose(np.r_[wells.x, wells.y, wells.value, wells.sigma], expected)
    assert [warning.code for warning in wells.warnings] == ["unit_remarks"]


@pytest.mark.parametrize(
    "units",
    ["m above ground", "ft above transducer", "mbgl", "depth", "kPa gauge", "100 m", "m or ft",
     "m per day", "m s-1"],
)  # fmt: skip
def test_words_that_change_the_meaning_of_a_head_are_rejected(resolve_text, units):
    with pytest.raises(InputError, match=r"cannot convert value.*remove the unit"):
        resolve_text(f"x,y,head ({units})\n100,200,50\n", sigma=1)


def test_aligned_columns_have_units_too(resolve_text):
    wells = resolve_text("x (m)  y (m)  head (ft NAVD88)\n1      2      50\n", sigma=1)
    np.testing.assert_allclose(np.r_[wells.value, wells.sigma], [15.24, 0.3048])


def test_the_sigma_argument_is_in_the_units_of_the_value(resolve_text):
    wells = resolve_text("x,y,head (ft),sigma (cm)\n1,2,3,5\n1,2,3,\n", sigma=2)
    np.testing.assert_allclose(wells.sigma, [0.05, 0.6096])
    wells = resolve_text("x,y,head,sigma (cm)\n1,2,3,5\n1,2,3,\n", sigma=2)
    np.testing.assert_allclose(wells.sigma, [0.05, 2])


def test_survey_feet_do_not_move_wells_on_a_grid_in_feet(resolve_text):
    text = "x (US ft),y (ftUS),head\n3937000,0,1\n"
    assert resolve_text(text, make_manifest(units="ft"), sigma=1).x[0] == 3937000
    assert resolve_text(text, sigma=1).x[0] == pytest.approx(1_200_000, abs=1e-6)


def test_a_units_column_converts_each_row_to_its_outputs(resolve_text):
    outputs = HEAD, CONCENTRATION, Output("flow", units="m3/d"), Output("heat", units="K")
    wells = resolve_text(
        "x,y,output,kind,value,sigma,units\n0,0,head,,50,1,ft\n0,0,concentration,,500,10,µg/L\n"
        "0,0,flow,,1,0.1,L/s\n0,0,heat,,10,0.5,°C\n0,0,,log_k,-10,0.2,m/s\n",
        make_manifest(*outputs),
    )
    np.testing.assert_allclose(wells.value, [15.24, 0.5, 86.4, 283.15, np.log(86400) - 10])
    np.testing.assert_allclose(wells.sigma, [0.3048, 0.01, 8.64, 0.5, 0.2])


def test_a_row_of_units_needs_no_length(resolve_text):
    text = "id,x,y,value,temperature\n-,-,-,µg/L,°C\nA,1,2,500,9\n"
    assert resolve_text(text, make_manifest(CONCENTRATION), sigma=1).value.tolist() == [0.5]


def test_a_litre_may_be_in_either_letter_case(resolve_text):
    wells = resolve_text("x,y,value (mg/l)\n1,2,3\n", make_manifest(CONCENTRATION), sigma=1)
    assert wells.value.tolist() == [3]


def test_a_unit_column_of_lengths_is_converted(resolve_text):
    wells = resolve_text("x,y,value,unit\n1,2,50,FT\n1,2,50,m\n1,2,50,\n", sigma=1)
    np.testing.assert_allclose(wells.value, [15.24, 50, 50])


@pytest.mark.parametrize(
    "cells", [["Upper sand"], ["Km"], ["Mm", "Cm"], ["M", "U"], ["m", "u"]], ids=" ".join
)
def test_a_column_of_geological_units_is_listed_as_unused(resolve_text, cells):
    wells = resolve_text("x,y,value,unit\n" + "".join(f"1,2,3,{cell}\n" for cell in cells), sigma=1)
    assert set(wells.value) == {3}
    [warning] = wells.warnings
    assert (warning.code, warning.message) == ("unused_columns", "columns not used: 'unit'")


def test_a_length_in_a_heading_does_not_scale_log_k_rows(resolve_text):
    wells = resolve_text("x,y,kind,value (ft),sigma (cm)\n1,2,head,50,5\n1,2,log_k,1.5,0.2\n")
    np.testing.assert_allclose(np.r_[wells.value, wells.sigma], [15.24, 1.5, 0.05, 0.2])
    assert [(warning.code, warning.rows) for warning in wells.warnings] == [
        ("units_not_applied", (1,))
    ]


def test_linear_k_and_its_sigma_are_scaled(resolve_text):
    text = "x,y,kind,value (cm/s),sigma\n1,2,k,0.01,0.001\n"
    wells = resolve_text(text, make_manifest(transform="linear"))
    np.testing.assert_allclose(np.r_[wells.value, wells.sigma], [8.64, 0.864])


@pytest.mark.parametrize(
    ("header", "manifest", "cause"),
    [
        ("x,y,head (kPa),sigma", None, "'kPa' and 'm' measure different quantities"),
        ("x,y,head (m bgs),sigma", None, "'m bgs' is not a known unit"),
        ("x,y,head (m^9^9^9),sigma", None, "is not a known unit"),
        ("x (deg),y (deg),head,sigma", None, "cannot convert x from 'deg'"),
        ("x,y,head,sigma (%)", None, "sigma is in %"),
        ("x,y,head (m),sigma (s)", None, "cannot convert σ from 's' to 'm'"),
        ("x,y,head,weight (kg)", None, "a weight is 1/σ"),
        ("x,y,head (m),sigma\nm,m,ft,m", None, r"line 2: the unit 'ft' contradicts 'head \(m\)'"),
        ("x,y,head (ft),sigma", make_manifest(units="1"), "the model declares no units"),
        ("x,y,head,sigma (cm)", make_manifest(units="1"), "the model declares no units"),
        ("x,y,value (Mg/L),sigma", make_manifest(CONCENTRATION), "check its letter case"),
        ("x,y,value (m),sigma", make_manifest(CONCENTRATION), "to the model's 'mg/L'"),
    ],
)
def test_units_that_cannot_be_converted_are_rejected(resolve_text, header, manifest, cause):
    with pytest.raises(InputError, match=cause):
        resolve_text(f"{header}\n100,200,50,5\n", manifest)


@pytest.mark.parametrize(
    "heading",
    ["standard_deviation", "Std. Dev.", "stdev", "SD", "std", "Standard Error", "uncertainty",
     "head_sd", "sigma_head", "obs std", "error"],
)  # fmt: skip
def test_each_name_for_sigma_is_read_and_overrides_the_argument(resolve_text, heading):
    text = f"x,y,value,{heading}\n1,2,3,0.02\n1,2,3,0.0005\n"
    assert resolve_text(text).sigma.tolist() == [0.02, 0.0005]
    for arguments in ({"sigma": 0.002}, {"noise": 0.1}):
        wells = resolve_text(text, **arguments)
        assert wells.sigma.tolist() == [0.02, 0.0005]
        assert [warning.code for warning in wells.warnings] == ["unused_option"]


def test_a_weight_is_the_reciprocal_of_sigma_and_zero_excludes_the_row(resolve_text):
    wells = resolve_text(
        "name,x,y,value,weight,sigma\nA,1,2,3,500,\nB,1,2,dry,0,\nC,1,2,4,33.3,0.03\nD,1,2,5,,7\n"
    )
    assert (wells.name, wells.sigma.tolist()) == (("A", "C", "D"), [0.002, 0.03, 7])
    [warning] = wells.warnings
    assert (warning.code, warning.message) == ("zero_weight", "weight 0 excludes 'B' (line 3)")


@pytest.mark.parametrize(
    ("columns", "cells", "arguments", "cause"),
    [
        ("weight,sigma", "500,0.02", {}, "line 2: sigma and weight conflict"),
        ("weight,stdev", "500,0", {}, "line 2: sigma and weight conflict"),
        ("weight,sigma (cm)", "0.2,5", {}, "cannot be compared"),
        ("weight", "500", {"sigma": 0.1}, "give only one"),
        ("weight", "-1", {}, "line 2: weight must be finite and not negative"),
        ("weight", "0", {}, "every row has weight 0"),
        ("std,error", "1,2", {}, "'std' and 'error' could both be sigma"),
    ],
)
def test_conflicting_noise_levels_are_rejected(resolve_text, columns, cells, arguments, cause):
    with pytest.raises(InputError, match=cause):
        resolve_text(f"x,y,value,{columns}\n1,2,3,{cells}\n", **arguments)


def format_layers(layers):
    return "x,y,value,sigma,layer\n" + "".join(f"1,2,3,1,{layer}\n" for layer in layers)


@pytest.mark.parametrize(
    ("layers", "layer_count", "first_layer", "expected", "codes"),
    [
        ([0, 1], 3, None, [0, 1], []),
        ([1, 3], 3, None, [0, 2], ["first_layer"]),
        ([1, ""], 1, None, [0, -1], ["first_layer"]),
        ([1, 2], 3, 0, [1, 2], []),
        ([1, 2], 3, 1, [0, 1], []),
    ],
)
def test_layers_count_from_zero_once_resolved(
    resolve_text, layers, layer_count, first_layer, expected, codes
):
    manifest = make_manifest(layers=layer_count)
    wells = resolve_text(format_layers(layers), manifest, first_layer=first_layer)
    assert (wells.layer.tolist(), [warning.code for warning in wells.warnings]) == (expected, codes)


@pytest.mark.parametrize(
    ("layers", "first_layer", "cause"),
    [
        ([1, 2], None, "could count from 0 or from 1: give --first-layer"),
        ([2], None, "--first-layer"),
        ([0, 1], 1, "line 2: layer is 0, but --first-layer"),
        ([0, 3], None, "line 3: unknown layer"),
        ([1, 4], None, "line 3: unknown layer"),
        ([1, 3], 0, "line 3: unknown layer"),
        ([1, 4], 1, "line 3: unknown layer"),
        ([1], 2, "first_layer must be 0 or 1"),
    ],
)
def test_ambiguous_and_unknown_layers_are_rejected(resolve_text, layers, first_layer, cause):
    manifest = make_manifest(layers=3)
    with pytest.raises(InputError, match=cause):
        locate_from_manifest(
            resolve_text(format_layers(layers), manifest, first_layer=first_layer), manifest
        )


def test_the_constructor_counts_layers_from_zero():
    wells = Observations([1, 1], [2, 2], [3, 3], sigma=1, layer=[1, 2])
    assert resolve_observations(wells, make_manifest(layers=3)).layer.tolist() == [1, 2]


def test_relative_noise_is_per_output_however_rows_spell_it(resolve_text):
    wells = resolve_text(
        "x,y,output,value\n0,0,head,10\n0,0,HEAD,70\n0,0,concentration,1e-9\n"
        "0,0,Concentration,-7e-9\n",
        make_manifest(HEAD, CONCENTRATION),
        noise=0.01,
    )
    np.testing.assert_allclose(wells.sigma, [0.5, 0.5, 5e-11, 5e-11])
    wells = resolve_text("x,y,output,value (cm)\n0,0,head,10\n0,0,,70\n", noise=0.01)
    np.testing.assert_allclose(wells.sigma, [0.005, 0.005])


def test_an_output_with_a_datum_may_have_an_absolute_sigma_beside_relative_noise(resolve_text):
    manifest = make_manifest(Output("head", natural_zero=False), Output("drawdown"))
    text = "x,y,output,value,sigma\n0,0,head,300,0.05\n0,0,drawdown,2,\n"
    wells = resolve_text(text, manifest, noise=0.1)
    assert len(locate_from_manifest(wells, manifest).index) == 2
    np.testing.assert_allclose(wells.sigma, [0.05, 0.2])


def test_the_runtime_groups_a_blank_output_with_the_first():
    """The C interface passes these indices, and has no later step that knows the model."""
    wells = Observations([0] * 3, [0] * 3, [1, 7, 100], noise=0.1)
    np.testing.assert_allclose(wells.compute_sigma([-1, 0, 1]), [0.5, 0.5, 10])
