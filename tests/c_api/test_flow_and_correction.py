"""C and Fortran match Python bit for bit with a flow problem, and with a simulator callback."""

import numpy as np
import pytest
from hosts import build_program, run_checked, run_ldps

from ldps_engine import Engine, SamplingError
from support.flow_models import PumpedAquifer

WELL_CELLS = [1, 6]  # as in the programs


@pytest.mark.parametrize("source", ["correction.c", "correction.f90"])
def test_hosts_match_python(source, tmp_path):
    aquifer = PumpedAquifer(45)
    aquifer.model.save(tmp_path / "pumped.ldps")
    run_ldps("compile", tmp_path / "pumped.ldps", "-o", tmp_path / "pumped.plan")
    engine, wells = Engine(aquifer.model), aquifer.make_wells(WELL_CELLS, [9.25, 8.0], 0.1)

    def simulate(log_k):
        try:
            return engine.forward(log_k[None]).ravel()[WELL_CELLS].astype(float) + 0.25
        except SamplingError:
            return None

    uncorrected = engine.invert(wells, 5, 2)
    corrected = engine.invert(wells, 5, 2, simulator=simulate, max_runs=3)
    assert corrected.run_counts.min() >= 2

    trap_flags = ["-ffpe-trap=invalid,zero,overflow"] if source.endswith("f90") else []
    program = build_program(source, tmp_path, *trap_flags)
    output = run_checked(program, tmp_path / "pumped.plan", tmp_path / "fields")
    assert int(output) == corrected.run_counts.sum()
    np.testing.assert_array_equal(
        np.fromfile(tmp_path / "fields", np.float32),
        np.ravel([uncorrected.samples, corrected.samples]),
    )
