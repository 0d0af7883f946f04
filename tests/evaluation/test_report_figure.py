"""The training report's figure, for a model whose surrogate is known exactly."""

from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib.collections import PolyCollection
from numpy.testing import assert_allclose

from ldps_engine import Engine
from ldps_engine.cli.profiling import format_profile
from ldps_export.evaluation.diagnostics import InversionScore
from ldps_export.evaluation.report import TrainingReport
from ldps_export.evaluation.report_figure import plot_report
from support.figure_cases import list_overlapping_texts
from support.joint_problem import JointProblem
from support.mesh_factories import make_grid_without_coordinates, make_stacked_grid


@pytest.mark.parametrize("grid", [make_stacked_grid(), make_grid_without_coordinates()])
def test_report_and_profile_work_on_a_mesh_with_times_and_parameters(grid, tmp_path):
    problem = JointProblem(grid=grid)
    manifest, theta = problem.model.manifest, problem.draw_theta(8)
    engine = Engine(problem.model, threads=1)
    fields, parameters = manifest.parameter_layout.split(theta)
    states = (theta @ problem.state_matrix.T).reshape(8, *manifest.state_shape) + 0.25
    site = SimpleNamespace(
        grid=grid,
        unknown=manifest.unknown,
        outputs=manifest.outputs,
        state_layout=manifest.state_layout,
        active=np.ones(grid.shape, bool),
    )
    cases = SimpleNamespace(fields=fields, parameters=parameters, states=states)
    coverage = [0.5, 0.6, 0.7, 0.8, 0.9]
    scores = [InversionScore(coverage, 1, 1, 1, dict.fromkeys(parameters, coverage))]
    figure = plot_report(engine, site, fields, fields, cases, fields[0], scores)
    TrainingReport(r"$\frac$", [], True, figure).save(tmp_path / "r.txt", tmp_path / "r.png")

    assert list_overlapping_texts(figure) == []
    panels = {axes.get_title(): axes for axes in figure.axes}
    [error_cells] = panels["The surrogate's rms error"].collections
    assert_allclose(error_cells.get_array(), 0.25, atol=1e-4)
    assert isinstance(error_cells, PolyCollection) == grid.has_coordinates
    assert {"gauge", "outflow"} <= {title.partition(" ")[0] for title in panels}
    assert "ms a step" in format_profile(engine, 1)
