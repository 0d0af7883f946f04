"""The flow benchmark's problems and its SciPy baseline."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from bench.speed import flow
from bench.speed.flow_scipy import ScipyFlow
from bench.speed.flow_workloads import FlowWorkload
from ldps_engine.flow_solver import FlowSolver


@pytest.mark.parametrize("layer_count", [1, 3])
def test_the_baseline_solves_the_same_problem(layer_count):
    workload, rng = FlowWorkload(12, layer_count), np.random.default_rng(0)
    problem, fields = workload.build_problem(), workload.draw_fields(1, rng)
    cotangents = rng.normal(size=fields.shape)
    solution = FlowSolver(problem, precision="fp64").solve(fields)
    heads, gradient = ScipyFlow(problem).compute_gradient(fields[0], cotangents[0])
    assert_allclose(solution.states[0], heads, rtol=1e-11)
    assert_allclose(solution.vjp(cotangents)[0], gradient, atol=1e-9)


@pytest.mark.parametrize("workload", [FlowWorkload(8), FlowWorkload(8, 2, True, 20)])
def test_a_row_has_a_baseline_only_for_steady_confined_flow(workload, monkeypatch):
    monkeypatch.setattr(flow, "MIN_TIMING_SECONDS", 0)
    row = dict(zip(flow.HEADER, flow.measure_workload(workload, "portable"), strict=True))
    assert row["Gradient, ms a sample"] > 0
    if workload.step_count:
        assert row["× SciPy"] is None
    else:
        assert float(row["Gradient difference"]) < flow.MAX_GRADIENT_ERROR
