"""The commands: end to end on a dummy model, and on mock engines whose scores are known."""

import json
from dataclasses import replace
from functools import partial, partialmethod
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
import torch
from onnx import parser
from small_cases import make_small_config
from typer.testing import CliRunner

from bench.accuracy import __main__ as cli
from bench.accuracy import esmda, mcmc
from bench.accuracy.commands import binary, compare, mcmc_comparison, rejections
from bench.accuracy.references import References
from bench.accuracy.suite import Suite
from bench.common.esmda import EsmdaSettings
from bench.common.gauss_newton import GaussNewtonSampler
from bench.common.settings import BASE_SETTING
from ldps_engine import Engine, InputError, ModelError, ResultWarning
from ldps_engine.pack import pack
from ldps_export.priors import BinaryPrior


def make_unary_graph(inputs, operation):
    header = '<ir_version: 10, opset_import: ["" : 18]>'
    text = f"{header} g ({inputs}) => (float[1,1,18,20] y) {{ y = {operation}(x) }}"
    return parser.parse_model(text).SerializeToString()


@pytest.fixture
def dummy_model(tmp_path):
    """The path of a dummy model with forged training provenance. packed.ldps beside it has none."""
    field = "float[1,1,18,20] x"
    graphs = (
        make_unary_graph(f"{field}, float[1] t", "Identity"),
        make_unary_graph(field, "Tanh"),
        make_unary_graph(field, "Sigmoid"),
    )
    model = pack(*graphs, check=False)
    model.save(tmp_path / "packed.ldps")
    provenance = {"config": msgspec.to_builtins(make_small_config(nx=20, ny=18))}
    errors = {"decoder_test_error": 0.002, "surrogate_test_error": 0.005}
    manifest = msgspec.structs.replace(model.manifest, provenance=provenance, validation=errors)
    replace(model, manifest=manifest).save(tmp_path / "dummy.ldps")
    return tmp_path / "dummy.ldps"


@pytest.fixture
def run_command(dummy_model, tmp_path, monkeypatch):
    """Runs a command, and returns the rows in its JSON."""
    monkeypatch.setattr(cli, "RESULTS_DIRECTORY", tmp_path / "bench-results")
    monkeypatch.setattr(cli, "CACHE_DIRECTORY", tmp_path / "bench-cache")
    monkeypatch.setattr(Engine, "invert", partialmethod(Engine.invert, check=False))
    monkeypatch.setattr(compare, "SETTINGS", compare.SETTINGS[:1])
    monkeypatch.setattr(esmda, "TUNED_SETTINGS", EsmdaSettings(60, 4, 8.0))
    for module, name in (
        (mcmc, "WARMUP_LENGTH"),
        (mcmc_comparison, "DRAW_COUNT"),
        (compare, "DRAW_COUNT"),
    ):
        monkeypatch.setattr(module, name, 8)

    def invoke_cli(command_line, model=dummy_model):
        arguments = [*command_line.split(), "--model", str(model), "--workers", "2"]
        result = CliRunner().invoke(cli.app, arguments, catch_exceptions=False)
        [output] = (tmp_path / "bench-results").glob("*.json")
        tables = json.loads(output.read_text())["tables"]
        assert all(table["title"] in result.stdout for table in tables)
        return [row for table in tables for row in table["rows"]]

    return invoke_cli


@pytest.mark.parametrize(
    ("command_line", "column", "expected"),
    [
        ("networks --cases 2", "%", [True, False, False]),
        ("calibration --cases 1 --members 2", "÷ limit", [False] * 6),
        ("mcmc --cases 1 --members 4", "Distance", [False]),
    ],
)
def test_dummy_model_fails_its_targets(run_command, command_line, column, expected):
    assert [
        row[column]["meets_target"] for row in run_command(command_line) if row.get(column)
    ] == expected


def test_reference_methods_outperform_a_dummy_model(run_command, monkeypatch):
    def load_dummy_sampler(model, settings, use_torch_compile):
        mean, modes = torch.zeros(1, 18, 20), torch.eye(40, 360).reshape(40, 1, 18, 20)
        return GaussNewtonSampler(torch.nn.Tanh(), torch.nn.Sigmoid(), mean, modes, settings, False)

    monkeypatch.setattr(GaussNewtonSampler, "from_model", load_dummy_sampler)
    ratios = {
        row["Method"]: row["÷ limit"]["value"]
        for row in run_command("compare --cases 1 --members 2")
    }
    assert max(ratios["MCMC"], ratios["ES-MDA"]) < 4
    assert min(ratios["default sampler"], ratios["paper's sampler"]) > 10
    assert ratios["Gauss–Newton and Laplace, PyTorch"] > 10


def test_model_with_wrong_or_missing_prior_is_rejected(run_command, dummy_model):
    with pytest.raises(InputError, match="BinaryPrior"):
        run_command("binary")
    with pytest.raises(ModelError, match="no test cases"):
        run_command("calibration", dummy_model.with_name("packed.ldps"))


def make_small_suite(directory, prior=None):
    return Suite(make_small_config(prior, 20, 18), "validation", References(directory), 2)


def test_binary_targets_detect_blurred_and_inverted_fields(tmp_path):
    suite = make_small_suite(tmp_path, BinaryPrior())

    def invert_mock(contrast, wells, samples, seed, sampler):
        truth, midpoint = suite.get_case(seed, BASE_SETTING).truth, np.log(48) / 2
        field = midpoint + contrast * (truth - midpoint)
        return SimpleNamespace(samples=np.array([field] * samples), mean=field, settings={})

    def check_targets(contrast):
        summary, _ = binary.run_benchmark(
            suite, SimpleNamespace(invert=partial(invert_mock, contrast)), 2, 3
        )
        return [row["Value"].meets_target for row in summary.rows if row["Value"].target]

    assert check_targets(1) == [True] * 4
    assert check_targets(0.1) == [False, False, False, True]
    assert check_targets(-1) == [False, True, False, False]


def test_rejections_counts_the_outcomes_of_a_mock_check(tmp_path, monkeypatch):
    def invert_mock(wells, samples, seed):
        if np.median(np.abs(wells.value)) > 0.3 or seed == 1:
            raise InputError("the heads are out of range")
        rows = tuple(np.flatnonzero(wells.value < -0.3))
        return SimpleNamespace(warnings=[ResultWarning("outlier", "", rows)] if rows else [])

    monkeypatch.setattr(rejections, "VALID_CASES_PER_MISTAKE", 8)
    valid, mistakes = rejections.run_benchmark(
        make_small_suite(tmp_path), SimpleNamespace(invert=invert_mock), 8
    )
    assert [row["Rejected"] for row in valid.rows] == ["0", "1", "0", "0", "1"]
    assert (
        valid.rows[-1]["False outlier"] == "0" and not valid.rows[-1]["Rejection rate"].meets_target
    )
    rows = {row["Mistake"]: row for row in mistakes.rows}
    assert rows["× 100"]["Rejected"] == rows["Shuffled"]["Undetected"] == "1"
    assert rows["One outlier of 10,000 σ"]["Exact rows named"] == "1"
