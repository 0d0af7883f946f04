"""The paper's studies: their cache, their models, and their tables on known answers."""

import json
import shutil
from dataclasses import replace

import msgspec
import numpy as np
import pytest
import torch
from small_cases import make_small_config
from typer.testing import CliRunner

from bench.common.cases import draw_case, load_shipped_config
from bench.common.result_cache import ResultCache
from bench.common.settings import Setting
from bench.paper import __main__ as cli
from bench.paper import models
from bench.paper.evaluation import Evaluator
from bench.paper.experiment import (
    DEFAULT_SAMPLER_LABEL,
    PAPER_SAMPLER_LABEL,
    PRIOR_FAMILIES,
    Experiment,
)
from bench.paper.methods import Method, make_engine_method
from bench.paper.profiles import PROFILES
from ldps_engine import DeviceError, Engine, InputError, Model
from ldps_engine.backends import cuda
from ldps_engine.model.manifest import Guidance
from ldps_export.config import Config
from ldps_export.core.workspace import Workspace
from ldps_export.priors import BinaryPrior
from ldps_export.training.surrogate_stage import run_surrogate_stage

SETTING = Setting(16, 0.05)
SHORT_TRAINING = {"steps": 4, "validate_every": 2}
TINY_CONFIG = {
    "name": "tiny",
    "grid": {"nx": 28, "ny": 24, "dx": 1 / 28, "dy": 1 / 24},
    "prior": {"kind": "gaussian"},
    "data": {"fields": 32, "validation": 4, "test": 4},
    "autoencoder": {
        "network": {"preset": "compact", "width": 4, "blocks": 0},
        "training": SHORT_TRAINING,
    },
    "denoiser": {
        "rank": 8,
        "network": {"preset": "compact", "widths": [4]},
        "training": SHORT_TRAINING,
    },
    "surrogate": {
        "runs": 16,
        "network": {"preset": "compact", "width": 4, "hidden": 4, "modes": 2, "depth": 1},
        "training": SHORT_TRAINING,
    },
    "sampler": {"steps": 6},
    "calibration": {"cases": 1, "settings": [[16, 0.05]], "zetas": [0.01, 0.1], "steps": 5},
}
PROFILE = replace(
    PROFILES["two-cores"].limit_case_counts(2),
    sweep_settings=(Setting(16, 0.0), Setting(16, 0.1), Setting(32, 0.1)),
    surrogate_presets={"DeepONet": "deeponet"},
    surrogate_options={"runs": 16, "training": {}},
    surrogate_step_counts=(3,),
)


def make_mock_method(error, calls=None):
    """Return a method with relative error `error`, which appends each case index to `calls`."""

    def sample_fields(case):
        if calls is not None:
            calls.append(case.index)
        return case.truth[None] * (1 + error)

    return Method("mock", error, sample_fields)


def make_evaluator(directory, split="validation"):
    return Evaluator(ResultCache(directory), split, 2)


def test_evaluation_resumes_from_a_copied_cache(tmp_path):
    calls, config = [], make_small_config()
    method = make_mock_method(0.25, calls)
    make_evaluator(tmp_path / "original").score_method(method, config, SETTING, 2)
    shutil.copytree(tmp_path / "original", tmp_path / "copy")
    scores = make_evaluator(tmp_path / "copy").score_method(method, config, SETTING, 3)
    assert sorted(calls) == [0, 1, 2]
    assert [score.error for score in scores] == pytest.approx([0.25] * 3)


def test_cache_key_covers_split_method_config_and_setting(tmp_path):
    calls, config = [], make_small_config()
    method = make_mock_method(0.25, calls)
    for split, *arguments in (
        ("validation", method, config, SETTING),
        ("test", method, config, SETTING),
        ("validation", make_mock_method(0.5, calls), config, SETTING),
        ("validation", method, make_small_config(nx=20), SETTING),
        ("validation", method, config, Setting(16, 0.1)),
    ):
        make_evaluator(tmp_path, split).score_method(*arguments, 1)
    assert len(calls) == 5


def test_engine_method_key_covers_model_and_options_but_not_backend():
    model = Model.load("darcy-gaussian")
    variant = replace(model, manifest=msgspec.structs.replace(model.manifest, guidance=Guidance()))
    methods = (
        make_engine_method(model, "cpu", 1),
        make_engine_method(variant, "cpu", 1),
        make_engine_method(model, "cpu", 2),
        make_engine_method(model, "cpu", 1, "ldps"),
        make_engine_method(model, "cpu", 1, "ldps", Guidance(10)),
    )
    assert len({method.cache_key for method in methods}) == len(methods)
    assert make_engine_method(model, "cuda", 1).cache_key == methods[0].cache_key


def test_facies_coverage_is_nominal_after_breaking_ties(tmp_path):
    def perturb_truth(case):
        return case.truth + 0.01 * case.create_rng("ripple").standard_normal(
            (20, *case.truth.shape)
        )

    config = make_small_config(BinaryPrior())
    [score] = make_evaluator(tmp_path).score_method(
        Method("perturbed", 0, perturb_truth), config, SETTING, 1
    )
    assert score.coverage > 0.99
    assert score.facies_coverage == pytest.approx(0.9, abs=0.03)


def test_non_finite_estimate_raises_and_is_not_cached(tmp_path):
    with pytest.raises(FloatingPointError, match="case 0 at 16 sensors"):
        make_evaluator(tmp_path).score_method(
            make_mock_method(np.nan), make_small_config(), SETTING, 1
        )
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("prior", [*PRIOR_FAMILIES, "mixed"])
def test_paper_size_preserves_cases_and_matches_published_networks(prior):
    compact = load_shipped_config(f"darcy-{prior}")
    config = models.scale_to_paper_size(compact)
    assert (config.prior, config.grid, config.seed) == (compact.prior, compact.grid, compact.seed)
    assert config.latent == (4, 16, 16)
    with torch.device("meta"):
        denoiser = config.denoiser.network.build(config.latent)
    assert sum(weight.numel() for weight in denoiser.parameters()) == pytest.approx(5.3e6, rel=0.1)


@pytest.fixture(scope="module")
def experiment(tmp_path_factory):
    """An experiment in which one briefly trained model is used for every prior."""
    directory, config = tmp_path_factory.mktemp("paper"), msgspec.convert(TINY_CONFIG, Config)
    experiment = Experiment(PROFILE, make_evaluator(directory / "results"), directory)
    model = Model.load(models.ensure_model_file(config, experiment.workspace))
    experiment.get_config, experiment.get_model = lambda prior: config, lambda prior: model
    return experiment


def test_replace_surrogate_preserves_the_prior(experiment):
    model, options = (
        experiment.get_model("gaussian"),
        {"runs": 16, "network": {"preset": "deeponet"}},
    )
    config = models.replace_tables(
        experiment.get_config(""), {"surrogate": options | {"training": {"steps": 3}}}
    )
    variant = models.replace_surrogate(model, config, experiment.workspace)
    fields = Engine(variant).sample_prior(2, steps=3)
    np.testing.assert_array_equal(fields, Engine(model).sample_prior(2, steps=3))
    network = run_surrogate_stage(config, Workspace(experiment.workspace.directory))
    expected = network(torch.tensor(fields)[:, None]).detach()[:, 0]
    np.testing.assert_allclose(Engine(variant).forward(fields), expected, rtol=1e-4)
    assert not np.array_equal(variant.arrays["surrogate_error"], model.arrays["surrogate_error"])


@pytest.fixture
def run_study(experiment, tmp_path, monkeypatch):
    """Runs a study from the command line with mock baselines, and returns its rows."""
    errors = {"kle-map": 0.01, "inverse-fno": 20.0, "cldm": 30.0, "full-space": 40.0}
    monkeypatch.setattr(
        experiment, "make_baseline_method", lambda name, *_: make_mock_method(errors[name])
    )
    monkeypatch.setattr(cli, "Experiment", lambda *_: experiment)

    def run_command(study, has_figure=True):
        arguments = [study, "--output-directory", str(tmp_path)]
        result = CliRunner().invoke(cli.app, arguments, catch_exceptions=False)
        output = tmp_path / "two-cores-test" / study
        assert output.with_suffix(".md").read_text() in result.stdout
        assert output.with_suffix(".png").exists() == has_figure
        [table] = json.loads(output.with_suffix(".json").read_text())["tables"]
        return table["rows"]

    return run_command


def get_column(rows, name, key="value"):
    return [row[name] and row[name][key] for row in rows]


def test_main_study_reports_the_engine_error(run_study, experiment):
    rows = run_study("main", has_figure=False)
    engine, errors = Engine(experiment.get_model(""), precision="fp32"), []
    for index in range(2):
        case = draw_case(experiment.get_case_config(""), "validation", index, Setting(128, 0.01))
        difference = engine.invert(case.wells, 20, index, check=False).mean - case.truth
        errors.append(np.linalg.norm(difference) / np.linalg.norm(case.truth))
    assert rows[1][DEFAULT_SAMPLER_LABEL]["value"] == pytest.approx(np.mean(errors), rel=1e-5)
    assert get_column(rows, DEFAULT_SAMPLER_LABEL, "meets_target") == [False] * 6
    assert rows[0]["Limit"] is None
    assert min(get_column(rows[1:], f"{PAPER_SAMPLER_LABEL} ÷ limit")) > 2


def test_baseline_errors_appear_in_their_columns(run_study):
    rows = run_study("sweep")
    assert get_column(rows, "KLE-MAP") == pytest.approx([0.01] * 3)
    assert get_column(rows, "CLDM") == pytest.approx([30] * 3)
    for row in run_study("latent", has_figure=False):
        assert row["Full space ÷ latent"]["value"] == pytest.approx(
            40 / row[PAPER_SAMPLER_LABEL]["value"]
        )
    for row in run_study("priors", has_figure=False):
        assert row[f"{DEFAULT_SAMPLER_LABEL} ÷ KLE-MAP"]["value"] == pytest.approx(
            row[DEFAULT_SAMPLER_LABEL]["value"] / 0.01
        )


def test_more_accurate_baseline_fails_the_target(run_study):
    rows = {row["Method"]: row[f"{DEFAULT_SAMPLER_LABEL} ÷ it"] for row in run_study("binary")}
    assert not rows["KLE-MAP"]["meets_target"]
    assert rows["Inverse FNO"]["meets_target"]


def test_mixed_ratio_is_one_for_identical_models(run_study):
    assert get_column(run_study("mixed"), "Mixed ÷ family model") == [1] * 10


def test_guidance_rules_have_distinct_errors(run_study):
    rows = run_study("rules")
    assert len(set(get_column(rows, "128 sensors, γ = 0.1"))) == len(rows) == 8


def test_network_errors_match_the_training_record(run_study, experiment, monkeypatch):
    recorded = experiment.get_model("").manifest.validation
    monkeypatch.setattr(experiment, "profile", replace(PROFILE, size="paper"))
    decoder_errors = get_column(run_study("reconstruction"), "Mean")
    assert decoder_errors == pytest.approx([recorded["decoder_validation_error"]] * 3, rel=1e-4)
    variant_error, original_error = get_column(run_study("surrogates"), "Its error, %")
    assert original_error == pytest.approx(100 * recorded["surrogate_validation_error"], rel=1e-3)
    assert variant_error != original_error


def test_cost_study_ranks_diffusion_slower_than_a_mock_baseline(run_study):
    seconds = {
        row["Method"]: row["Seconds a sample"]["value"]
        for row in run_study("cost", has_figure=False)
    }
    assert seconds[PAPER_SAMPLER_LABEL] > 10 * seconds["KLE-MAP"] > 0


def test_invalid_arguments_raise_before_any_output(tmp_path):
    def run_command(*arguments):
        CliRunner().invoke(
            cli.app, [*arguments, "--output-directory", str(tmp_path)], catch_exceptions=False
        )

    with pytest.raises(InputError, match="sweep"):
        run_command("main", "swep")
    if not cuda.is_usable():
        with pytest.raises(DeviceError):
            run_command("--profile", "gpu")
    assert not list(tmp_path.iterdir())
