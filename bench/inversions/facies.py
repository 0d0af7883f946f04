"""The learned priors: the default sampler's time and accuracy against another revision's."""

from collections.abc import Sequence
from functools import partial

from ..common.cases import Case, get_case_key
from ..common.engine_process import EngineProcess
from ..common.estimates import Target, estimate_mean
from ..common.result_cache import ResultCache
from ..common.settings import BASE_SETTING
from ..common.tables import Row, Table
from .columns import Scores, estimate_paired_ratio, make_accuracy_columns
from .measurement import (
    CHI2_SAMPLE_COUNT,
    ENSEMBLE_SIZE,
    CaseScores,
    RunOptions,
    collect_values,
    get_family,
    make_engine_method,
    measure_methods,
)
from .revision import Revision

MODELS = "darcy-binary", "darcy-mixed"


def run_benchmark(
    options: RunOptions,
    revision: Revision,
    cache: ResultCache,
    model_names: Sequence[str],
    timed_case_count: int,
) -> list[Table]:
    time_rows, accuracy_rows = [], []
    for model_name in model_names:
        cases = options.make_cases(model_name)
        scores, previous_scores = _measure_model(
            model_name, cases, timed_case_count, options.thread_count, revision, cache
        )
        if timed_case_count:
            timed = scores[:timed_case_count], previous_scores[:timed_case_count]
            time_rows.append({"Model": model_name} | make_time_columns(*timed, str(revision)))
        for family, indices in group_by_family(cases).items():
            subsets = ([each[index] for index in indices] for each in (scores, previous_scores))
            accuracy_rows += [
                {"Model": model_name, "Truth": family, "Cases": len(indices)} | row
                for row in make_accuracy_rows(*subsets, str(revision))
            ]
    title = f"{BASE_SETTING}, {ENSEMBLE_SIZE} samples, {options}"
    tables = [Table(f"Time: {title}", time_rows), Table(f"Accuracy: {title}", accuracy_rows)]
    return [table for table in tables if table.rows]


def _measure_model(
    model_name: str,
    cases: list[Case],
    timed_case_count: int,
    thread_count: int,
    revision: Revision,
    cache: ResultCache,
) -> tuple[list[CaseScores], list[CaseScores]]:
    """Return this checkout's scores and `revision`'s, which are cached if they are not timed."""
    with (
        EngineProcess(model_name, thread_count) as current,
        EngineProcess(model_name, thread_count, revision.package_directory) as previous,
    ):
        processes = {"current": current, "previous": previous}
        methods = {}
        for name, process in processes.items():
            make_engine_method(process, 1)(cases[0])  # excludes first-call costs
            methods[name] = make_engine_method(process, ENSEMBLE_SIZE)
        scores = measure_methods(methods, cases[:timed_case_count])

        def score_case(name: str, case: Case) -> CaseScores:
            return CaseScores.from_result(case, methods[name](case), case.compute_chi2)

        for case in cases[timed_case_count:]:
            case_key = get_case_key(case.config, case.split, case.index, case.setting)
            key = revision.commit, model_name, case_key, ENSEMBLE_SIZE, CHI2_SAMPLE_COUNT
            compute_scores = partial(score_case, "previous", case)
            scores["previous"].append(
                cache.get_or_compute("revision-scores", key, CaseScores, compute_scores)
            )
            scores["current"].append(score_case("current", case))
    return scores["current"], scores["previous"]


def group_by_family(cases: Sequence[Case]) -> dict[str, list[int]]:
    """Return the indices into `cases` of each family, preceded by "all" if there are several."""
    groups: dict[str, list[int]] = {}
    for index, case in enumerate(cases):
        groups.setdefault(get_family(case).__struct_config__.tag, []).append(index)
    return groups if len(groups) == 1 else {"all": list(range(len(cases))), **groups}


def make_time_columns(scores: Scores, previous_scores: Scores, revision_name: str) -> Row:
    return {
        "Timed cases": len(scores),
        "Seconds": estimate_mean(collect_values(scores, "seconds")),
        f"Seconds, {revision_name}": estimate_mean(collect_values(previous_scores, "seconds")),
        "Speed-up": estimate_paired_ratio("seconds", previous_scores, scores, Target(low=4)),
    }


def make_accuracy_rows(scores: Scores, previous_scores: Scores, revision_name: str) -> list[Row]:
    error_ratio = estimate_paired_ratio("error", scores, previous_scores, Target(high=1.03))
    return [
        {"Version": "this", f"Error ÷ {revision_name}'s": error_ratio}
        | make_accuracy_columns(scores, Target(high=1.5), Target(high=0.02)),
        {"Version": revision_name} | make_accuracy_columns(previous_scores),
    ]
