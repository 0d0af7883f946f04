"""Public simulations on irregular grids: train, invert, verify, export, and rerun the export.

python -m bench.sites.modflow_grids DATA [NAME...]

DATA holds three of FloPy's example simulations: disv (test003_gwftri_disv), disu (test006_gwf3)
and refined (test045_lake1ss_table).
"""

import argparse
import json
import shutil
from pathlib import Path

import numpy as np

from ldps_engine import Engine
from ldps_engine.results.metrics import compute_coverage
from ldps_export.config import load_config
from ldps_export.core.workspace import Workspace
from ldps_export.data import simulate_pairs
from ldps_export.evaluation.diagnostics import compute_noise_levels
from ldps_export.evaluation.synthetic import draw_synthetic_wells
from ldps_export.verify import verify

from ..common.commands import run_ldps
from ..common.estimates import estimate_mean
from ..common.tables import Row, Table, format_tables
from .exported_sample import apply_instructions, simulate_final_heads

CASE_COUNT, WELL_COUNT, MEMBER_COUNT, VERIFIED_MEMBER_COUNT = 20, 16, 100, 16
FIRST_CASE_INDEX = 50  # in the test split, beyond the cases of the training report
# A third of each domain's side.
CORRELATION_LENGTHS = {"disv": 3.3, "disu": 230, "refined": 4300}

# The runs and steps are about a third of the defaults, since the lake model is slow.
SITE_TEMPLATE = """\
name = "{name}"
simulator = {{ kind = "modflow6", folder = {folder}, dry_cells = "water-table" }}
surrogate = {{ runs = 500, training.steps = 1500 }}

[prior]
kind = "variogram"
model = "exponential"
length = {length}
mean = "model"
sd_ln = 0.5
layer_correlation = 0.5
"""


def measure_site(simulation_directory: Path, directory: Path) -> Row:
    name, config_path = simulation_directory.name, directory / "site.toml"
    directory.mkdir(parents=True, exist_ok=True)
    folder = json.dumps(str(simulation_directory.absolute()))
    config_path.write_text(
        SITE_TEMPLATE.format(name=name, folder=folder, length=CORRELATION_LENGTHS[name])
    )
    run_ldps("train", config_path, "-o", directory / "site.ldps")
    config, engine = load_config(config_path), Engine(directory / "site.ldps")
    site = config.site
    cases = simulate_pairs(config, Workspace(directory / "site.work"), "test")
    [sigma], coverages = compute_noise_levels(config, cases), []
    for index in range(FIRST_CASE_INDEX, FIRST_CASE_INDEX + CASE_COUNT):
        state, rng = cases.states[index].numpy(), np.random.default_rng(index)
        wells = draw_synthetic_wells(site, state, WELL_COUNT, lambda *_: sigma, rng)
        posterior = engine.invert(wells, MEMBER_COUNT, index)
        samples = posterior.samples.reshape(-1, *site.grid.shape)[:, site.active]
        coverages.append(
            100 * compute_coverage(samples, cases.fields[index].numpy()[site.active], 0.9)
        )

    posterior.save(directory / "post.nc")
    posterior.plot(path=directory / "post.png")
    verification = verify(posterior, config_path, VERIFIED_MEMBER_COUNT)
    member_directory = directory / "member"
    shutil.rmtree(member_directory, ignore_errors=True)
    shutil.copytree(simulation_directory, member_directory, copy_function=shutil.copyfile)
    member_directory.chmod(0o755)
    text = run_ldps("export", directory / "post.nc", "--to", "modflow", "-o", directory / "export")
    apply_instructions(text, member_directory)
    heads = simulate_final_heads(member_directory).reshape(site.grid.shape)
    return {
        "": name,
        "active cells": int(site.active.sum()),
        "verdict": engine.model.manifest.verdict.text,
        "surrogate error ÷ σ": engine.model.manifest.validation["head_test_rms"] / sigma,
        "90% coverage (%)": estimate_mean(coverages),
        "verified": verification.passed,
        "export − verify, all cells": f"{np.nanmax(abs(heads - verification.runs.states[0])):.1e}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*", default=list(CORRELATION_LENGTHS))
    parser.add_argument("--output-directory", type=Path, default=Path("build/modflow-grids"))
    options = parser.parse_args()
    rows = [
        measure_site(options.data / name, options.output_directory / name) for name in options.names
    ]
    print(format_tables([Table("Irregular grids", rows)]))


if __name__ == "__main__":
    main()
