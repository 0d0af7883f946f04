"""NeuralOperator's Darcy pairs: training and inversion with no simulator.

python -m bench.sites.neuralop DATA

DATA holds darcy_train_16.npz and darcy_test_16.npz, each with facies `x` and heads `y`.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path

import numpy as np

from ldps_engine import Engine, Observations
from ldps_export import train
from ldps_export.evaluation.synthetic import draw_readings

from ..common.estimates import estimate_mean
from ..common.inversion import invert_with_fallback, is_rejected
from ..common.scores import compute_calibration_error, compute_reliability_counts
from ..common.tables import Row, Table

MEMBER_COUNT = 32
HEAD_SIGMA = 0.05
WELL_COUNTS = 16, 64
NEIGHBOR_COUNT = 10  # training pairs in the nearest-neighbour baseline

SITE_TEMPLATE = """\
name = "neuralop"
grid = {{ nx = 16, ny = 16, dx = 0.0625, dy = 0.0625 }}
field = {{ transform = "ln" }}  # the facies indicator is ln K up to a scale and a shift
pairs = {{ path = {pairs}, variable = "x", outputs = [{{ name = "head", variable = "y" }}] }}
report = {{ sigma = {sigma} }}
"""


def score_test_pairs(engine: Engine, data_directory: Path, well_count: int) -> Row:
    """Invert each test pair from `well_count` wells. Two baselines use the training pairs."""
    training_pairs = np.load(data_directory / "darcy_train_16.npz")
    test_pairs = np.load(data_directory / "darcy_test_16.npz")
    training_facies, training_heads = training_pairs["x"], training_pairs["y"]
    grid = engine.model.manifest.grid
    error_percentages = defaultdict(list)
    chi2, reliability_counts, rejected_count = [], [], 0
    for index, (truth, head) in enumerate(zip(test_pairs["x"], test_pairs["y"], strict=True)):
        rng = np.random.default_rng([well_count, index])
        drawn = draw_readings(grid, head[None], well_count, lambda _: HEAD_SIGMA, rng)
        wells = Observations(drawn.x, drawn.y, drawn.value, sigma=HEAD_SIGMA)
        posterior = invert_with_fallback(engine, wells, MEMBER_COUNT, index)
        rejected_count += is_rejected(posterior)
        misfits = np.square(training_heads[:, drawn.row, drawn.column] - drawn.value).sum(axis=1)
        neighbors = misfits.argsort()[:NEIGHBOR_COUNT]
        ensembles = {
            "ldps": posterior.samples > 0.5,
            f"the {NEIGHBOR_COUNT} best-fitting pairs": training_facies[neighbors],
            "the prior": training_facies,
        }
        for name, members in ensembles.items():
            error_percentages[name].append(100 * np.mean((members.mean(axis=0) > 0.5) != truth))
        chi2.append(np.median(posterior.member_chi2))
        samples = posterior.samples.astype(float)
        reliability_counts.append(compute_reliability_counts(samples, truth.astype(float), (0, 1)))
    return {
        "wells": str(well_count),
        **{
            f"wrong (%): {name}": estimate_mean(percentages)
            for name, percentages in error_percentages.items()
        },
        "median χ²/N": float(np.median(chi2)),
        "probability gap": compute_calibration_error(np.array(reliability_counts)),
        "rejected": f"{rejected_count} of {len(chi2)}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--output-directory", type=Path, default=Path("build/neuralop"))
    options = parser.parse_args()
    options.output_directory.mkdir(parents=True, exist_ok=True)
    config_path = options.output_directory / "site.toml"
    quoted_pairs_path = json.dumps(str((options.data / "darcy_train_16.npz").resolve()))
    config_path.write_text(SITE_TEMPLATE.format(pairs=quoted_pairs_path, sigma=HEAD_SIGMA))
    engine = Engine(train(config_path, config_path.with_suffix(".ldps")))
    rows = [score_test_pairs(engine, options.data, well_count) for well_count in WELL_COUNTS]
    print(Table("Facies by vote", rows).to_markdown())


if __name__ == "__main__":
    main()
