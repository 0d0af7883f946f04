"""Assembles and assesses a model whose forward model is the flow solver."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from ldps_engine.core.arguments import resolve_thread_count
from ldps_engine.engine import Engine
from ldps_engine.model.archive import Model
from ldps_engine.model.manifest import Output

from ...config.site import Site
from ...evaluation import checks
from ...evaluation.diagnostics import PRIOR_SAMPLE_COUNT, compute_noise_levels, invert_test_cases
from ...evaluation.report import TrainingReport, describe_inputs
from ...evaluation.report_figure import plot_native_report
from ..model_parts import build_manifest, collect_site_arrays, replace_manifest
from .cases import SolvedCases, solve_cases
from .choice import NativeChoice

# Unless the file sets `report.cases`, a failed check is repeated on this multiple of the cases: a
# few give a quick verdict, but their coverage is outside its limits by chance in some reports.
CONFIRMATION_FACTOR = 5


def build_native_model(choice: NativeChoice, work_directory: Path) -> tuple[Model, TrainingReport]:
    """Return the model and its report. A learned prior's stages are cached in `work_directory`."""
    config = choice.config
    cases = solve_cases(choice, "test", config.report.cases)
    model = _assemble_model(choice, work_directory, cases)
    if config.calibration.cases:
        from ..calibration import fit_guidance_to_cases  # SciPy's optimisers import slowly

        validation_cases = solve_cases(choice, "validation", config.calibration.cases)
        guidance = fit_guidance_to_cases(config, Engine(model, threads=1), validation_cases)
        model = replace_manifest(model, guidance=guidance)
    return model, _assess_model(choice, model, cases)


def _assemble_model(choice: NativeChoice, work_directory: Path, cases: SolvedCases) -> Model:
    site, prior = choice.config.site, choice.prior.export(work_directory)
    check_theta = prior.arrays["check_log_k"]
    check_states = choice.solver.solve(check_theta.reshape(len(check_theta), -1)).states
    outputs, typical_state = _measure_outputs(site, cases.states)
    arrays = {
        **prior.arrays,
        "check_state": check_states.reshape(-1, *site.state_layout.shape).astype(np.float32),
        "typical_state": typical_state,
        **collect_site_arrays(site),
    }
    errors = {
        "solver_head_error": float(choice.comparison.head_error),
        "solver_flow_error": float(choice.comparison.flow_error),
    }
    manifest = build_manifest(choice.config, prior, outputs, errors, is_native=True)
    return Model(manifest, prior.graphs, arrays, flow=choice.flow)


def _measure_outputs(
    site: Site, states: NDArray[np.float32]
) -> tuple[tuple[Output, ...], NDArray[Any]]:
    """Return the outputs with their standard deviations, and the model's `typical_state`."""
    layout, outputs, typical_blocks = site.state_layout, [], []
    blocks, masks = layout.split(states), layout.split(site.state_mask)
    for output, block, active in zip(site.outputs, blocks, masks, strict=True):
        values = block[:, active].astype(float)
        spread = float(values.std(ddof=1))
        outputs.append(structs.replace(output, spread=spread, modes=len(output.times)))
        if output.natural_zero:
            values /= np.sqrt(np.mean(values**2, axis=1, keepdims=True)).clip(min=1e-6 * spread)
        else:
            values = (values - values.mean()) / spread
        typical_blocks.append(np.zeros(active.shape, np.float32))
        typical_blocks[-1][active] = np.sqrt(np.mean(values**2, axis=0))
    return tuple(outputs), layout.join(typical_blocks)


def _assess_model(choice: NativeChoice, model: Model, cases: SolvedCases) -> TrainingReport:
    config, site = choice.config, choice.config.site
    # With a Gaussian prior most of a small inversion is its serial set-up, so cases take threads.
    core_count = resolve_thread_count(None)
    worker_count = 1 if choice.prior.is_trained or core_count > config.report.cases else core_count
    engine = Engine(model, threads=core_count // worker_count)
    check_results = [
        checks.check_flow_solver(choice.comparison),
        checks.check_solved_draws(len(cases.fields), cases.dry_count, cases.failed_count),
    ]
    fields, _ = site.parameter_layout.split(choice.prior.draw_theta("train", PRIOR_SAMPLE_COUNT))
    examples = {"draws": fields}
    if choice.prior.is_trained:
        prior_samples = engine.sample_prior(PRIOR_SAMPLE_COUNT, config.seed, steps=100)
        examples = {"training fields": fields, "draws": prior_samples.reshape(-1, *site.grid.shape)}
        check_results += [
            checks.check_reconstruction(config, model, fields),
            checks.check_prior_samples(config, fields, examples["draws"]),
        ]
    sigmas = compute_noise_levels(config, cases)
    invert_cases = partial(invert_test_cases, config, engine, cases, sigmas, fields.mean(axis=0))
    case_count = config.report.cases
    results = invert_cases(range(case_count), worker_count)
    has_failed = not all(check.passed for check in checks.check_inversions(config, results))
    if has_failed and "report.cases" not in config.explicit_keys:
        results += invert_cases(range(case_count, CONFIRMATION_FACTOR * case_count), worker_count)
    scores = [result for result in results if not isinstance(result, str)]
    check_results += checks.check_inversions(config, results)
    figure = plot_native_report(site, examples, scores)
    lines = ["Forward model: the flow solver", *describe_inputs(site.source)]
    return TrainingReport(config.name, check_results, bool(results), figure, lines)
