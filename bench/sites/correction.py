"""Correction in MODFLOW on the steady Freyberg model, with a network.

python -m bench.sites.correction DATA   # DATA as for bench.sites.freyberg; trains if necessary
python -m bench.sites.correction DATA --sigma 0.01   # data that are more precise than the network

bench.sites.forecasts gives the same table for the transient model.
"""

import argparse
from pathlib import Path

import ldps_export
from ldps_engine import Engine, Observations
from ldps_export.verify import compute_readings

from ..common.tables import format_tables
from .corrected_cases import Corrector, tabulate_fits
from .freyberg_site import HEAD_SIGMA, FreybergCase, FreybergSite


def rescale_noise(site: FreybergSite, case: FreybergCase, sigma: float) -> Observations:
    """Return the wells of `case`, with their noise scaled to the standard deviation `sigma`."""
    wells, state = case.wells, site.simulator.run(case.truth)
    [exact] = compute_readings(site.simulator, wells, case.truth[None], state[None])
    value = wells.value + (wells.value - exact) * (sigma / HEAD_SIGMA - 1)
    return Observations(wells.x, wells.y, value, sigma=sigma)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--output-directory", type=Path, default=Path("build/freyberg"))
    parser.add_argument("--cases", type=int, default=20)
    parser.add_argument("--sigma", type=float, default=HEAD_SIGMA, help="of the heads, in m")
    options = parser.parse_args()
    site = FreybergSite(options.data, options.output_directory)
    if not site.model_file.exists():
        ldps_export.train(site.config_path, site.model_file)
    corrector = Corrector(Engine(site.model_file), site.config_path)
    cases = [
        corrector.invert_case(rescale_noise(site, case, options.sigma), case.truth, int(case.name))
        for case in site.draw_cases(options.cases)
    ]
    print(format_tables([tabulate_fits(f"Steady Freyberg, σ = {options.sigma:g} m", cases)]))


if __name__ == "__main__":
    main()
