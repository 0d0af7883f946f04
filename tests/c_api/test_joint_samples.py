"""C and Fortran match Python bit for bit with parameters, times, irregular grids and biases."""

import math

import numpy as np
import pytest
from hosts import build_program, run_checked, run_ldps

from ldps_engine import Engine, Observations
from ldps_engine.sensors import locate
from support.joint_problem import JointProblem
from support.mesh_factories import (
    RECTILINEAR_GRID,
    make_grid_without_coordinates,
    make_triangular_grid,
)

GRIDS = {
    "rectilinear": RECTILINEAR_GRID,
    "triangular": make_triangular_grid(2, layers=2),
    "no_coordinates": make_grid_without_coordinates(),
}
NAMES = ["A"] * 6 + ["BB"] * 2 + [""] * 6  # as in the programs
OUTPUT_INDICES = [0] * 9 + [1] * 3 + [2, -1]
BIAS_SIGMA = np.linspace(0.5, 1, 14)
COVARIANCE = 0.04 * 0.5 ** abs(np.arange(14)[:, None] - np.arange(14))


@pytest.fixture(scope="module", params=["joint_samples.c", "joint_samples.f90"])
def program(request, tmp_path_factory):
    is_fortran = request.param.endswith("f90")
    trap_flags = ["-ffpe-trap=invalid,zero,overflow", "-fcheck=bounds"] if is_fortran else []
    return build_program(request.param, tmp_path_factory.mktemp("joint"), *trap_flags)


@pytest.fixture(scope="module", params=GRIDS)
def case(request, tmp_path_factory):
    problem, directory = JointProblem(GRIDS[request.param]), tmp_path_factory.mktemp("plan")
    problem.model.save(directory / "joint.ldps")
    run_ldps("compile", directory / "joint.ldps", "-o", directory / "joint.plan")
    wells = problem.make_case(name=NAMES, bias_sigma=BIAS_SIGMA)[0]
    engine = Engine(problem.model, "cpu", threads=1)
    return directory / "joint.plan", problem.model.manifest, wells, compute_arrays(engine, wells)


def flatten_parameters(parameters):
    return np.column_stack([values.reshape(3, -1) for values in parameters.values()])


def compute_arrays(engine, wells):
    posterior, sensors = engine.invert(wells, 3, 5), locate(wells, engine.model)
    names = "x", "y", "value", "name", "kind", "output", "layer", "time", "cell"
    columns = {name: getattr(wells, name) for name in names}
    correlated_wells = Observations(**columns, bias_sigma=BIAS_SIGMA[0], covariance=COVARIANCE)
    fields, parameters = engine.sample_joint_prior(3, 5, steps=7)
    return {
        "index": sensors.index,
        "weight": sensors.weight,
        "fields": posterior.samples,
        "parameters": flatten_parameters(posterior.parameters),
        "sigma": posterior.sigma,
        "chi2": posterior.member_chi2,
        "covariance_fields": engine.invert(correlated_wells, 3, 5).samples,
        "prior_fields": fields,
        "prior_parameters": flatten_parameters(parameters),
        "default_state": engine.forward(fields),
        "state": engine.forward(fields, parameters=parameters),
    }


def describe_model(manifest):
    """Return the words that the programs print."""
    grid, layout = manifest.grid, manifest.state_layout
    words = [2 if grid.mesh else 1, math.prod(grid.shape), 3, layout.size, 8]
    for output, block in zip(manifest.outputs, layout.slices, strict=True):
        words += [output.name, output.layers, block.start, block.stop - block.start]
        words += [int(output.is_spatial), *map(int, output.times)]
    return list(map(str, [*words, "recharge", 0, 1, 1, 25, "pumping", 1, 2, 50, 40]))


def test_every_call_matches_python(program, case, tmp_path):
    plan, manifest, wells, expected = case
    reals = wells.x, wells.y, wells.value, wells.sigma, wells.time, wells.bias_sigma, *COVARIANCE
    np.array(reals).tofile(tmp_path / "reals")
    ints = ~wells.is_head, OUTPUT_INDICES, wells.layer, wells.cell
    np.array(ints, np.int32).tofile(tmp_path / "ints")
    assert run_checked(program, plan, cwd=tmp_path).split() == describe_model(manifest)
    for name, array in expected.items():
        assert np.isfinite(array).all() and np.any(array), name
        np.testing.assert_array_equal(
            np.fromfile(tmp_path / name, array.dtype), array.ravel(), name
        )

    grid, geometry = manifest.grid, {}
    if grid.has_coordinates:
        geometry["center_x"], geometry["center_y"] = grid.compute_cell_centers()
    if not grid.mesh:
        geometry |= {"widths": grid.column_widths, "heights": grid.row_heights}
    for name in ("center_x", "center_y", "widths", "heights"):
        assert (tmp_path / name).exists() == (name in geometry)
    for name, array in geometry.items():
        np.testing.assert_allclose(np.fromfile(tmp_path / name), np.ravel(array), rtol=1e-14)
