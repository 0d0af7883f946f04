"""Strebelle's channels, with true fields from a held-out region, and ES-MDA as the baseline.

python -m bench.sites.strebelle ti_strebelle.sgems                   # with the flow solver
python -m bench.sites.strebelle ti_strebelle.sgems --kind network    # uncorrected and corrected
python -m bench.sites.strebelle ti_strebelle.sgems --tune            # tunes ES-MDA
"""

import argparse
import hashlib
import json
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy import ndimage

from ldps_engine import Engine, Observations
from ldps_engine.core.files import write_atomically
from ldps_engine.flow_solver import FlowSolver
from ldps_export import train
from ldps_export.config import load_config
from ldps_export.priors import Array, Split
from ldps_export.verify import compute_readings

from ..common.cases import draw_wells
from ..common.esmda import EsmdaSettings, run_esmda
from ..common.estimates import Target, estimate_mean, estimate_ratio
from ..common.inversion import invert_with_fallback, is_rejected
from ..common.scores import compute_calibration_error, compute_reliability_counts
from ..common.settings import Setting
from ..common.tables import Row, Table, format_tables

RUN_BUDGET = 3000  # simulator runs: in total for training, and per case for ES-MDA
HELD_OUT_RUN_COUNT = 100  # each for validation, spliced validation fields and tests
SETTING = Setting(64, 0.01)
MEMBER_COUNT = 32
LOCALIZATION_RADIUS = 32.0  # cells
# The best candidate of --tune, when clipped to the facies values.
TUNED_ESMDA = EsmdaSettings(RUN_BUDGET // 4, 4, 3.0, localization_radius=LOCALIZATION_RADIUS)
TUNING_CASE_COUNT = 5
CONNECTIVITY_LAG = 32  # cells
MAX_ERROR_RATIO = 0.75  # of ldps to ES-MDA
VARIOGRAM_LAGS = 2, 8  # cells

SITE_TEMPLATE = """\
name = "strebelle"
grid = {{ nx = 64, ny = 64, dx = 1.0, dy = 1.0 }}
data = {{ validation = {held_out}, test = {held_out} }}
simulator = {{ kind = "darcy" }}
surrogate = {{ {surrogate} }}

[prior]
kind = "training_image"
path = {image}
k = {{ 0 = 1.0, 1 = 20.0 }}
mirror = ["x", "y"]
validation = {{ x = [0, 64], y = [122, 250] }}
test = {{ x = [186, 250], y = [0, 250] }}
"""


class ChannelCase(NamedTuple):
    number: int
    truth: Array  # (ny, nx)
    wells: Observations


Ensembles = dict[str, list[Array]]  # by method, the members (n, ny, nx) for each case


class ChannelSite:
    def __init__(self, config_path: Path) -> None:
        site = load_config(config_path).site
        self.grid, self.prior, self.simulator = site.grid, site.prior, site.source
        self.facies = site.facies
        self.solver = FlowSolver(self.simulator.build_flow_problem())
        self.cache_directory = config_path.with_name("esmda")

    def draw_windows(self, split: Split, count: int) -> Array:
        """Return `count` windows (count, 1, ny, nx) of the training image's region for `split`."""
        draw_window, rng = (
            self.prior.create_sampler(self.grid, split=split),
            np.random.default_rng(1),
        )
        return np.stack([draw_window(rng, index) for index in range(count)])

    def draw_cases(self, split: Split, count: int) -> list[ChannelCase]:
        cases = []
        for number, [truth] in enumerate(self.draw_windows(split, count)):
            [head] = self.simulator.run(truth)
            wells, _ = draw_wells(self.grid, head, SETTING, np.random.default_rng([2, number]))
            cases.append(ChannelCase(number, truth, wells))
        return cases

    def simulate_wells(self, wells: Observations, fields: Array) -> Array:
        """Return the heads (n, wells) that the solver gives for `fields` (n, ny, nx)."""
        states = np.concatenate(
            [
                self.solver.solve(rows).states
                for rows in np.array_split(fields.reshape(len(fields), -1), -(-len(fields) // 64))
            ]
        )
        shape = -1, *self.grid.shape
        return compute_readings(self.simulator, wells, fields.reshape(shape), states.reshape(shape))

    def sample_with_esmda(self, case: ChannelCase, settings: EsmdaSettings) -> Array:
        """Run ES-MDA on `case` from windows of the training region, or read its cached result."""
        key = hashlib.sha256(repr((case.number, settings)).encode() + case.truth.tobytes())
        path = self.cache_directory / f"{key.hexdigest()[:24]}.npy"
        if not path.exists():
            windows = self.draw_windows("train", settings.member_count)
            row, column = np.indices(case.truth.shape)
            members = run_esmda(
                lambda ensemble, _: (ensemble, self.simulate_wells(case.wells, ensemble)),
                windows.reshape(len(windows), -1).astype(float),
                case.wells,
                settings,
                np.random.default_rng(case.number),
                self.grid.to_world(column + 0.5, row + 0.5),
            )
            self.cache_directory.mkdir(exist_ok=True)
            with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
                np.save(file, members.reshape(-1, *case.truth.shape).astype(np.float32))
        return np.load(path)

    def is_channel(self, fields: Array) -> NDArray[np.bool_]:
        return fields > np.mean(self.facies)

    def compute_error_rates(self, case: ChannelCase, members: Array) -> tuple[float, float]:
        """Return the fraction of misclassified cells: by majority vote, and per member."""
        is_wrong = self.is_channel(members) != self.is_channel(case.truth)
        wrong_fraction = is_wrong.mean(axis=0)
        vote_error = np.mean(wrong_fraction > 0.5) + np.mean(wrong_fraction == 0.5) / 2
        return float(vote_error), float(wrong_fraction.mean())

    def compute_median_chi2(self, case: ChannelCase, members: Array) -> float:
        """Return the median χ² per observation of the first MEMBER_COUNT `members`."""
        heads = self.simulate_wells(case.wells, members[:MEMBER_COUNT])
        residuals = (heads - case.wells.value) / case.wells.sigma
        return float(np.median(np.mean(residuals**2, axis=1)))

    def compute_texture_statistics(self, fields: Array) -> Row:
        """Return proportions, connectivity and indicator variograms of `fields` (n, ny, nx)."""
        channel, (low, high), lag = self.is_channel(fields), self.facies, CONNECTIVITY_LAG
        body_ids = np.stack([ndimage.label(mask, np.ones((3, 3)))[0] for mask in channel])
        is_channel_pair = channel[..., lag:] & channel[..., :-lag]
        is_connected = body_ids[..., lag:] == body_ids[..., :-lag]
        is_intermediate = np.abs(fields - (low + high) / 2) < (high - low) / 4
        row: Row = {
            "channel fraction": channel.mean(),
            "between facies": is_intermediate.mean(),
            "bodies": body_ids.max(axis=(1, 2)).mean(),
            f"connected {lag} apart": is_connected[is_channel_pair].mean(),
        }
        for axis_name, indicator in ("x", channel), ("y", channel.mT):
            for h in VARIOGRAM_LAGS:
                row[f"γ{axis_name}({h})"] = np.mean(indicator[..., h:] ^ indicator[..., :-h]) / 2
        return row


class WellSimulator(NamedTuple):
    """The solver at one case's wells, as a `simulator` of `Engine.invert`."""

    site: ChannelSite
    wells: Observations

    def run_batch(self, log_k: Array, parameters: Mapping[str, Any]) -> Array:
        return self.site.simulate_wells(self.wells, log_k)


def invert_cases(
    site: ChannelSite, engine: Engine, cases: Sequence[ChannelCase], member_count: int
) -> tuple[Ensembles, Table]:
    """Return the engine's ensembles and their cost. A network's are also corrected."""
    invert = partial(invert_with_fallback, engine, member_count=member_count)
    posteriors = {"ldps": [invert(case.wells, seed=case.number) for case in cases]}
    if engine.model.flow is None:
        posteriors["corrected"] = [
            invert(case.wells, seed=case.number, simulator=WellSimulator(site, case.wells))
            for case in cases
        ]
    rows: list[Row] = [
        {
            "": name,
            "gradients a member": float(np.mean([item.settings["gradients"] for item in results])),
            "runs a member": float(
                np.mean([0 if item.run_counts is None else item.run_counts for item in results])
            ),
            "rejected cases": sum(map(is_rejected, results)),
            "seconds a case": float(np.median([item.seconds for item in results])),
        }
        for name, results in posteriors.items()
    ]
    ensembles = {name: [item.samples for item in results] for name, results in posteriors.items()}
    return ensembles, Table("Cost", rows)


def compare_accuracy(
    site: ChannelSite, cases: Sequence[ChannelCase], ensembles: Ensembles
) -> Table:
    """Score `ensembles`, which must have the key "ES-MDA", on `cases`."""
    rows: list[Row] = []
    vote_errors, member_errors = {}, {}
    for name, members_by_case in ensembles.items():
        pairs = list(zip(cases, members_by_case, strict=True))
        error_rates = [site.compute_error_rates(*pair) for pair in pairs]
        vote_errors[name], member_errors[name] = np.transpose(error_rates)
        chi2 = [site.compute_median_chi2(*pair) for pair in pairs]
        reliability_counts = [
            compute_reliability_counts(members, case.truth, site.facies) for case, members in pairs
        ]
        rows.append(
            {
                "": name,
                "wrong by vote": estimate_mean(vote_errors[name]),
                "wrong in a member": estimate_mean(member_errors[name]),
                "χ²/N in the solver": float(np.median(chi2)),
                "probability gap": compute_calibration_error(np.array(reliability_counts)),
            }
        )
    for name in [name for name in ensembles if name != "ES-MDA"]:
        vote_ratio, member_ratio = (
            estimate_ratio(errors[name], errors["ES-MDA"], Target(high=MAX_ERROR_RATIO))
            for errors in (vote_errors, member_errors)
        )
        rows.append(
            {"": f"{name} ÷ ES-MDA", "wrong by vote": vote_ratio, "wrong in a member": member_ratio}
        )
    return Table(f"Facies in {len(cases)} cases", rows)


def compare_texture(site: ChannelSite, cases: Sequence[ChannelCase], ensembles: Ensembles) -> Table:
    field_sets = {
        "training windows": site.draw_windows("train", 500)[:, 0],
        "truths": np.stack([case.truth for case in cases]),
    }
    for name, members_by_case in ensembles.items():
        field_sets[name] = np.concatenate([members[:MEMBER_COUNT] for members in members_by_case])
    rows: list[Row] = [
        {"": name, **site.compute_texture_statistics(fields)} for name, fields in field_sets.items()
    ]
    return Table("Texture", rows)


def plot_members(
    site: ChannelSite, cases: Sequence[ChannelCase], ensembles: Ensembles, path: Path
) -> None:
    """Plot the first four `cases`, with each method's mean and first two members, to `path`."""
    column_count = 1 + 3 * len(ensembles)
    figure = Figure((1.57 * column_count, 6.4), layout="constrained")
    axes_rows = figure.subplots(4, column_count)
    for index, (axes_row, case) in enumerate(zip(axes_rows, cases, strict=False)):
        panels = {"truth": case.truth}
        for name, members_by_case in ensembles.items():
            members = members_by_case[index]
            panels[f"{name}: mean"] = members.mean(axis=0)
            panels |= {f"{name}: member {number}": members[number] for number in range(2)}
        for axes, (title, field) in zip(axes_row, panels.items(), strict=False):
            axes.imshow(field, origin="lower", vmin=site.facies[0], vmax=site.facies[1])
            axes.set(xticks=[], yticks=[])
            axes.set_title("" if index else title, fontsize=9)
    figure.savefig(path, dpi=90)


def tune_esmda(site: ChannelSite, cases: Sequence[ChannelCase]) -> Table:
    """Rank candidate settings by their vote error on `cases`, which must not be test cases."""

    def compute_vote_error(settings: EsmdaSettings) -> float:
        error_rates = [
            site.compute_error_rates(case, site.sample_with_esmda(case, settings)) for case in cases
        ]
        return float(np.mean([vote_error for vote_error, _ in error_rates]))

    unclipped = EsmdaSettings(RUN_BUDGET // 4, 4, 3.0)
    four_step = unclipped._replace(bounds=site.facies)
    eight_step = EsmdaSettings(RUN_BUDGET // 8, 8, 1.5, bounds=site.facies)
    candidates = [
        EsmdaSettings(RUN_BUDGET // 3, 3, 5.0),
        unclipped,
        unclipped._replace(inflation_decay=6.0),
        unclipped._replace(localization_radius=LOCALIZATION_RADIUS),
        four_step,
        four_step._replace(correlation_taper=True),
        four_step._replace(localization_radius=LOCALIZATION_RADIUS),
        eight_step,
        eight_step._replace(correlation_taper=True),
        eight_step._replace(localization_radius=LOCALIZATION_RADIUS),
        eight_step._replace(bounds=None),
        eight_step._replace(bounds=None, correlation_taper=True),
        eight_step._replace(inflation_decay=1.0, correlation_taper=True),
        EsmdaSettings(RUN_BUDGET // 15, 15, 1.2, correlation_taper=True, bounds=site.facies),
    ]
    errors = {settings: compute_vote_error(settings) for settings in candidates}
    rows: list[Row] = [
        {"settings": str(settings), "wrong by vote": errors[settings]}
        for settings in sorted(errors, key=errors.__getitem__)
    ]
    return Table(f"ES-MDA in {len(cases)} validation cases", rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("image", type=Path)
    parser.add_argument("--output-directory", type=Path, default=Path("build/strebelle"))
    parser.add_argument("--cases", type=int, default=20)
    parser.add_argument("--members", type=int, default=MEMBER_COUNT)
    parser.add_argument("--kind", choices=("native", "network"), default="native")
    parser.add_argument("--split", choices=("test", "validation"), default="test")
    parser.add_argument("--model", type=Path, help="an existing model, in place of training")
    parser.add_argument("--tune", action="store_true")
    options = parser.parse_args()
    options.output_directory.mkdir(parents=True, exist_ok=True)
    config_path = options.output_directory / "site.toml"
    network_settings = f"runs = {RUN_BUDGET - 3 * HELD_OUT_RUN_COUNT}"
    config_path.write_text(
        SITE_TEMPLATE.format(
            image=json.dumps(str(options.image.resolve())),
            surrogate='kind = "native"' if options.kind == "native" else network_settings,
            held_out=HELD_OUT_RUN_COUNT,
        )
    )
    site = ChannelSite(config_path)
    if options.tune:
        print(tune_esmda(site, site.draw_cases("validation", TUNING_CASE_COUNT)).to_markdown())
        return
    # Both kinds write site.ldps, and so share the prior that site.work caches.
    engine = Engine(options.model or train(config_path, config_path.with_suffix(".ldps")))
    cases = site.draw_cases(options.split, options.cases)
    ensembles, cost_table = invert_cases(site, engine, cases, options.members)
    esmda_settings = TUNED_ESMDA._replace(bounds=site.facies)
    ensembles["ES-MDA"] = [site.sample_with_esmda(case, esmda_settings) for case in cases]
    plot_members(site, cases, ensembles, options.output_directory / "members.png")
    tables = compare_accuracy(site, cases, ensembles), compare_texture(site, cases, ensembles)
    print(format_tables([*tables, cost_table]))


if __name__ == "__main__":
    main()
