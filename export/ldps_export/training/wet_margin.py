"""Learns from dry and failed runs where the simulation stays usable.

A run is usable with probability Π σ(mⱼ). Each margin mⱼ is a linear function of a few entries of
the surrogate's result and of θ, and stands for one cause, such as one well's cell running dry.
Forward selection adds margins and entries while each raises the likelihood more than chance would.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit, log_expit, logit

from ..simulators.base import Array

MAX_MARGIN_COUNT = 16
MAX_ENTRY_COUNT = 12  # in one margin
WEIGHT_PRIOR_STD = 20.0  # of a standardised entry; it keeps separable classes' weights finite
TAIL_QUANTILE = 0.02  # of the usable runs, where a new margin starts
INITIAL_WEIGHT = 4.0
ENTRY_COST = 0.5  # relative to that of a margin
PROPOSAL_COUNT = 4  # of further entries for each margin
# A sample is redrawn above this probability of an unusable run. It is below ½, because such a
# sample costs the user a member.
MAX_FAILURE_PROBABILITY = 0.25
ARRAY_NAMES = "wet_margin_indices", "wet_margin_weights", "wet_margin_offsets"

Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]


class _Classifier(NamedTuple):
    """The first margin has no entries. It explains the failures that nothing predicts."""

    entries: list[list[int]]  # of each margin
    coefficients: list[Array]  # of each margin: its offset, then a weight for each entry
    loss: float  # the negative log posterior
    margins: Array  # (runs, margins)

    @classmethod
    def fit(
        cls, values: Floats, is_usable: Mask, entries: list[list[int]], initial: list[Array]
    ) -> Self:
        designs = [_build_design(values, indices) for indices in entries]
        boundaries = np.cumsum([design.shape[1] for design in designs])[:-1]

        def compute_margins(flat: Array) -> Array:
            return np.column_stack(list(map(np.matmul, designs, np.split(flat, boundaries))))

        def compute_loss(flat: Array) -> tuple[float, Array]:
            margins = compute_margins(flat)
            log_usable, odds = _compute_odds(margins)
            losses = np.where(is_usable, -log_usable, np.log1p(odds))
            slopes = np.where(is_usable, -1, odds)[:, None] * expit(-margins)
            gradient = np.concatenate(list(map(np.matmul, slopes.T, designs)))
            precision = WEIGHT_PRIOR_STD**-2
            return losses.sum() + precision * flat @ flat / 2, gradient + precision * flat

        result = minimize(compute_loss, np.concatenate(initial), jac=True, method="BFGS", tol=1e-3)
        return cls(entries, np.split(result.x, boundaries), result.fun, compute_margins(result.x))


def fit_wet_margin(values: Floats, is_usable: Mask) -> dict[str, NDArray[np.number]]:
    """Return the arrays wet_margin_* of a model, or none if nothing predicts an unusable run.

    Args:
        values: (runs, n), the surrogate's result and then θ of each run. It is overwritten.
        is_usable: (runs,), false for a run that was dry or failed.
    """
    if is_usable.all():
        return {}
    mean = values.mean(axis=0, dtype=float).astype(np.float32)
    values -= mean
    std = np.sqrt(np.einsum("rn,rn->n", values, values) / len(values))
    std[std <= 16 * np.finfo(np.float32).eps * np.abs(mean)] = np.inf  # constant, to rounding
    values /= std
    tails = np.quantile(values[is_usable], [TAIL_QUANTILE, 1 - TAIL_QUANTILE], axis=0)
    # The best of n chance fits gains about ln n. A needless margin rejects usable samples, whereas
    # a needless entry only tilts a boundary.
    chance_gain = np.log(2 * values.shape[1])

    def compute_penalized_loss(candidate: _Classifier) -> float:
        entry_count = sum(map(len, candidate.entries))
        return candidate.loss + chance_gain * (len(candidate.entries) + ENTRY_COST * entry_count)

    classifier = _Classifier.fit(values, is_usable, [[]], [np.zeros(1)])
    while True:
        proposals = [
            *_propose_margin(classifier, values, is_usable, tails),
            *_propose_entries(classifier, values, is_usable),
        ]
        candidates = (_Classifier.fit(values, is_usable, *proposal) for proposal in proposals)
        best = min([classifier, *candidates], key=compute_penalized_loss)
        if best is classifier:
            break
        classifier = best
    if len(classifier.entries) == 1:
        return {}

    shape = len(classifier.entries) - 1, max(map(len, classifier.entries))
    indices, weights, offsets = np.zeros(shape, np.int32), np.zeros(shape, np.float32), []
    for row, (entries, coefficients) in enumerate(
        zip(classifier.entries[1:], classifier.coefficients[1:], strict=True)
    ):
        indices[row, : len(entries)] = entries
        weights[row, : len(entries)] = coefficients[1:] / std[entries]
        offset = coefficients[0] - weights[row].astype(float) @ mean[indices[row]]
        offsets.append(offset + logit(MAX_FAILURE_PROBABILITY))
    return dict(zip(ARRAY_NAMES, (indices, weights, np.array(offsets, np.float32)), strict=True))


def _propose_margin(
    classifier: _Classifier, values: Floats, is_usable: Mask, tails: Floats
) -> list[tuple[list[list[int]], list[Array]]]:
    """Propose a margin on the entry in whose tail most of the unexplained failures lie."""
    if len(classifier.entries) > MAX_MARGIN_COUNT:
        return []
    unexplained = np.exp(log_expit(classifier.margins[~is_usable, 1:]).sum(axis=1))
    failed_values = values[~is_usable]
    counts = unexplained @ (failed_values < tails[0]), unexplained @ (failed_values > tails[1])
    side, entry = divmod(int(np.argmax(counts)), values.shape[1])
    initial = (-1) ** side * INITIAL_WEIGHT * np.array([-tails[side, entry], 1], float)
    return [([*classifier.entries, [entry]], [*classifier.coefficients, initial])]


def _propose_entries(
    classifier: _Classifier, values: Floats, is_usable: Mask
) -> list[tuple[list[list[int]], list[Array]]]:
    """Propose for each margin the further entries with the highest score statistics."""
    odds, proposals = _compute_odds(classifier.margins)[1], []
    for index, entries in enumerate(classifier.entries):
        if not 0 < len(entries) < MAX_ENTRY_COUNT:
            continue
        sensitivity = expit(-classifier.margins[:, index])
        scores = (np.where(is_usable, -1, odds) * sensitivity).astype(np.float32) @ values
        # The Fisher information of each entry, less the part that the margin's entries have.
        run_weights = np.sqrt(odds) * sensitivity
        runs = run_weights > 0.01 * run_weights.max()
        weighted = values[runs] * run_weights[runs, None].astype(np.float32)
        basis = np.linalg.qr(_build_design(values, entries)[runs] * run_weights[runs, None]).Q
        weighted -= basis.astype(np.float32) @ (basis.T.astype(np.float32) @ weighted)
        information = np.einsum("rn,rn->n", weighted, weighted) + WEIGHT_PRIOR_STD**-2
        statistics = scores**2 / information
        statistics[entries] = 0
        for entry in np.argsort(-statistics)[:PROPOSAL_COUNT]:
            all_entries, initial = list(classifier.entries), list(classifier.coefficients)
            all_entries[index] = [*entries, int(entry)]
            initial[index] = np.append(initial[index], 0)
            proposals.append((all_entries, initial))
    return proposals


def _build_design(values: Floats, entries: list[int]) -> Array:
    return np.column_stack([np.ones(len(values)), values[:, entries]])


def _compute_odds(margins: Array) -> tuple[Array, Array]:
    """Return the logarithm of each run's probability of being usable, and its odds."""
    log_usable = np.minimum(log_expit(margins).sum(axis=1), -1e-12)
    return log_usable, np.exp(log_usable) / -np.expm1(log_usable)
