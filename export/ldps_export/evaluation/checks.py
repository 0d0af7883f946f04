"""The checks of the training report, each with its limits and its advice on failure."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr

from ldps_engine.core.text import format_count
from ldps_engine.model.archive import Model

from ..config import Config
from ..networks.presets import LinearPreset
from ..runs import MIN_USABLE_FRACTION
from ..simulators.flow_comparison import FlowComparison
from .diagnostics import (
    FloatArray,
    InversionScore,
    compute_pooled_std,
    compute_roughness,
    round_to_facies,
)

PARAMETER_SIGNIFICANCE = 0.01  # of the coverage checks of all parameters together


class CheckResult(NamedTuple):
    name: str
    measured: str
    expected: str
    passed: bool
    advice: str


def check_runs(usable_count: int, run_count: int, summary: str) -> CheckResult:
    """Check the fraction of simulator runs that neither failed nor ran dry."""
    return CheckResult(
        "Runs",
        summary,
        f"at least {MIN_USABLE_FRACTION:.0%} usable",
        usable_count >= MIN_USABLE_FRACTION * run_count,
        "The surrogate is not trained on fields like the unusable ones, yet members may be such "
        "fields. Narrow the prior or raise its mean, or make the simulation more robust.",
    )


def check_flow_solver(comparison: FlowComparison) -> CheckResult:
    """Report the agreement of the flow solver with the simulator."""
    return CheckResult(
        "Flow solver",
        f"matches the simulator in {format_count(comparison.draw_count, 'draw')}, to "
        f"{comparison.head_error:.0e} of the heads' range"
        + (f" and {comparison.flow_error:.0e} of the inflow" if comparison.flow_error else ""),
        "agreement",
        comparison.mismatch is None,
        'Set `surrogate.kind = "network"`.',
    )


def check_solved_draws(usable_count: int, dry_count: int, failed_count: int) -> CheckResult:
    """Check the fraction of the prior's draws that the flow solver finds neither dry nor failed."""
    draw_count = usable_count + dry_count + failed_count
    return CheckResult(
        "Runs",
        f"{usable_count:,} of {draw_count:,} draws usable"
        + (f": {dry_count:,} dry, {failed_count:,} failed" if usable_count < draw_count else ""),
        f"at least {MIN_USABLE_FRACTION:.0%} usable",
        usable_count >= MIN_USABLE_FRACTION * draw_count,
        "No member is such a field, so the prior in effect is not the one that you stated. "
        "Narrow the prior or raise its mean.",
    )


def check_reconstruction(config: Config, model: Model, training_fields: FloatArray) -> CheckResult:
    """Check the autoencoder's test error against the variance of `training_fields`."""
    site = config.site
    error = model.manifest.validation["decoder_test_rms"]
    lost_fraction = (error / compute_pooled_std(training_fields[:, site.active])) ** 2
    limit = 0.15 if site.facies else 0.05  # for facies, the error is only in the edges' positions
    if isinstance(config.autoencoder.network, LinearPreset):
        advice = "Raise `autoencoder.network.modes`."
    else:
        advice = (
            "Raise `autoencoder.network.channels` or `autoencoder.training.steps`, "
            "or lower the network's `patch`."
        )
    return CheckResult(
        "Reconstruction",
        f"the autoencoder drops {lost_fraction:.1%} of the variance",
        f"at most {limit:.0%}",
        lost_fraction <= limit,
        f"That variance is missing from the posterior intervals. {advice}",
    )


def check_prior_samples(
    config: Config, training_fields: FloatArray, prior_samples: FloatArray
) -> CheckResult:
    """Compare the mean, std and roughness of `prior_samples` and `training_fields`."""
    active = config.site.active
    prior_samples = round_to_facies(prior_samples, config.site.facies)
    sampled, training = prior_samples[:, active], training_fields[:, active]
    training_std = compute_pooled_std(training)
    mean_shift = abs(float(sampled.mean(dtype=float) - training.mean(dtype=float))) / training_std
    std_ratio = compute_pooled_std(sampled) / training_std
    training_roughness = compute_roughness(config.site, training_fields)
    roughness_ratio = compute_roughness(config.site, prior_samples) / training_roughness
    is_linear = isinstance(config.autoencoder.network, LinearPreset)
    key = "autoencoder.network.coupled" if is_linear else "denoiser.training.steps"
    return CheckResult(
        "Prior draws",
        f"{std_ratio:.2f} of the training fields' sd and {roughness_ratio:.2f} of their roughness; "
        f"the means differ by {mean_shift:.2f} sd",
        "0.8 to 1.2 of the sd, 0.7 to 1.3 of the roughness, and at most 0.4 sd between the means",
        abs(std_ratio - 1) <= 0.2 and abs(roughness_ratio - 1) <= 0.3 and mean_shift <= 0.4,
        f"Fix any failure above first; otherwise give the prior more fields, or raise `{key}`.",
    )


def check_surrogate(config: Config, model: Model, sigmas: list[float]) -> list[CheckResult]:
    """Check the surrogate's test error in each output against that output's noise in `sigmas`."""
    data_size = "the number of pairs" if config.pairs else "`surrogate.runs`"
    results = []
    for output, sigma in zip(config.site.outputs, sigmas, strict=True):
        error = model.manifest.validation[f"{output.name}_test_rms"]
        units = "" if output.units == "1" else f" {output.units}"
        results.append(
            CheckResult(
                f"Surrogate of {output.name}",
                f"rms error {_format_level(error)}{units}, "
                f"against noise of {_format_level(sigma)}{units}",
                "no more than the noise",
                error <= sigma,
                f"Wells will be fitted no closer than this error. Raise {data_size} and "
                "`surrogate.training.steps`, or set `report.sigma` if your data are noisier.",
            )
        )
    return results


def check_inversions(config: Config, results: Sequence[InversionScore | str]) -> list[CheckResult]:
    """Check the `results` of `invert_test_cases`, if there are any."""
    scores = [result for result in results if not isinstance(result, str)]
    error_messages = [result for result in results if isinstance(result, str)]
    check_results = [check_fit(config, scores, error_messages)] if results else []
    if scores:
        check_results += [check_coverage(scores), *check_parameter_coverage(scores)]
    return check_results


def check_fit(
    config: Config, scores: list[InversionScore], error_messages: list[str]
) -> CheckResult:
    """Check how many synthetic cases were inverted (`scores`) and how well they fit their wells."""
    case_count = len(scores) + len(error_messages)
    chi2 = float(np.median([score.chi2 for score in scores])) if scores else np.inf
    has_wells = any(output.is_spatial for output in config.site.outputs)
    wells = f" with {config.report.wells} wells" if has_wells else ""
    return CheckResult(
        "Fit",
        f"{len(scores)} of {case_count} synthetic cases{wells} inverted"
        + (f", to a median χ²/N of {chi2:.2f}" if scores else ""),
        "90% of the cases, and χ²/N of at most 2",
        len(scores) >= 0.9 * case_count and chi2 <= 2,
        "Fix any failure above first; otherwise raise `sampler.steps`."
        + (f" The first error: {error_messages[0]}" if error_messages else ""),
    )


def check_coverage(scores: list[InversionScore]) -> CheckResult:
    """Check the mean coverage of the 90% intervals over `scores`, which must not be empty."""
    coverages = [score.coverage[-1] for score in scores]
    mean_coverage = float(np.mean(coverages))
    standard_error = ""
    if len(scores) > 1:
        standard_error = f" ± {np.std(coverages) / np.sqrt(len(scores) - 1):.0%}"
    posterior_mse = sum(score.posterior_mse for score in scores)
    error_ratio = np.sqrt(posterior_mse / sum(score.prior_mse for score in scores))
    return CheckResult(
        "Coverage",
        f"90% intervals hold {mean_coverage:.0%}{standard_error} of the true values; "
        f"the mean's error is {error_ratio:.0%} of the prior's",
        "80% to 97%",
        0.8 <= mean_coverage <= 0.97,
        "Fix any failure above first; otherwise raise `sampler.steps`, lower "
        "`sampler.relaxation`, or raise `report.cases` if the estimate is uncertain.",
    )


def check_parameter_coverage(scores: list[InversionScore]) -> list[CheckResult]:
    """Check each parameter's 90% intervals over `scores`, which must not be empty.

    A case gives one true value of a scalar, so the limit is a binomial quantile. The values of a
    parameter that has several may be fully correlated, so they have the same limit.
    """
    names, case_count = list(scores[0].parameter_coverage), len(scores)
    cumulative, results = bdtr(np.arange(case_count + 1), case_count, 0.9), []
    for name in names:
        limit = np.searchsorted(cumulative, PARAMETER_SIGNIFICANCE / len(names)) / case_count
        coverage = float(np.mean([score.parameter_coverage[name][-1] for score in scores]))
        results.append(
            CheckResult(
                f"Coverage of {name}",
                f"90% intervals hold {coverage:.0%} of the true values",
                f"at least {limit:.0%} in {format_count(case_count, 'case')}",
                bool(coverage >= limit),
                "Fix any failure above first; otherwise raise `report.cases` if the estimate is "
                "uncertain, or for a network `surrogate.runs`.",
            )
        )
    return results


def _format_level(value: float) -> str:
    """Round `value` to two digits, and write 100 as such, not as 1e+02."""
    return f"{float(f'{value:.2g}'):g}"
