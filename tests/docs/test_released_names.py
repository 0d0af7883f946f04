"""The Python names that the released README, docs and examples show must keep working.

The lists are explicit because a checkout may have no history. Add to them at a release, and
remove nothing. Names are strings so that a rename tool does not update them.
"""

import inspect
from pkgutil import resolve_name

import pytest

MODULE_NAMES = {
    "bench.baselines": "prepare",
    "ldps_engine": "DeviceError Engine InputError LdpsError Model ModelError Observations "
    "Posterior SamplingError",
    "ldps_engine.cases": "invert_cases invert_on",
    "ldps_engine.demo": "MODEL demo_case",
    "ldps_engine.formats": "read_fields",
    "ldps_engine.observations": "Floats",
    "ldps_engine.pack": "pack",
    "ldps_engine.physics": "Physics",
    "ldps_engine.sensors": "locate",
    "ldps_export": "SpectralConv2d export_onnx train train_stage",
    "ldps_export.config": "load_config",
    "ldps_export.darcy": "DarcySolution",
    "ldps_export.data": "prior_fields",
    "ldps_export.runs": "run_all",
    "ldps_export.simulators": "ModflowSimulator RunDry",
    "ldps_export.simulators.modflow.run": "find_program",
    "ldps_export.verify": "verify",
}

# Methods, properties and fields of public classes.
CLASS_ATTRIBUTES = {
    "ldps_engine:Engine": "forward invert misfit_gradient profile sample_prior",
    "ldps_engine:Model": "arrays graphs load manifest save",
    "ldps_engine:Observations": "read",
    "ldps_engine:Posterior": "chi2 export families k load mask mean member_chi2 members "
    "normalised_residuals plot predicted quantile residuals samples save seconds settings sigma "
    "std summary to_xarray",
    "ldps_export.darcy:DarcySolution": "jvp vjp",
    "ldps_export.simulators:ModflowSimulator": "load",
}

# Attributes of the values that public functions return. The classes' own names are not public.
RESULT_ATTRIBUTES = {
    "ldps_engine.sensors:locate": "index read weight",
    "ldps_export.runs:run_all": "ok states summary",
    "ldps_export.verify:verify": "simulator simulator_chi2 surrogate surrogate_chi2 unusable",
}

# For each callable: the count of positional arguments, `self` included, and the keyword arguments.
CALL_SIGNATURES = [
    ("bench.baselines:prepare", 4, ""),
    ("bench.baselines:prepare", 0, "name model size folder"),
    ("ldps_engine:Engine", 1, "backend device engines isa precision threads"),
    ("ldps_engine:Engine", 3, "engines"),
    ("ldps_engine:Engine.forward", 1, "log_k"),
    ("ldps_engine:Engine.invert", 2, "check guidance physics sampler samples seed steps"),
    ("ldps_engine:Engine.misfit_gradient", 4, "physics"),
    ("ldps_engine:Engine.sample_prior", 2, "seed"),
    ("ldps_engine:Model", 3, ""),
    ("ldps_engine:Observations", 0, "x y value kind layer name noise output sigma"),
    ("ldps_engine:Observations.read", 1, "noise"),
    ("ldps_engine:Posterior.export", 1, "path format first_row keyword names units"),
    ("ldps_engine:Posterior.load", 0, "path"),
    ("ldps_engine:Posterior.plot", 1, "truth path"),
    ("ldps_engine:Posterior.quantile", 1, "q"),
    ("ldps_engine:Posterior.save", 1, "path"),
    ("ldps_engine.cases:invert_cases", 2, "cluster samples"),
    ("ldps_engine.cases:invert_on", 3, "samples"),
    ("ldps_engine.formats:read_fields", 1, "shape"),
    ("ldps_engine.pack:pack", 0, "denoiser decoder surrogate"),
    ("ldps_engine.sensors:locate", 2, ""),
    ("ldps_export:SpectralConv2d", 3, ""),
    ("ldps_export:export_onnx", 3, "path"),
    ("ldps_export:train", 2, "cluster workers"),
    ("ldps_export:train_stage", 3, ""),
    ("ldps_export.darcy:DarcySolution", 2, ""),
    ("ldps_export.data:prior_fields", 2, ""),
    ("ldps_export.runs:run_all", 3, ""),
    ("ldps_export.verify:verify", 2, ""),
]


def list_attributes(cls):
    return set(dir(cls)).union(*map(inspect.get_annotations, cls.__mro__))


@pytest.mark.parametrize("module", MODULE_NAMES)
def test_released_names_import(module):
    for name in MODULE_NAMES[module].split():
        resolve_name(f"{module}:{name}")


@pytest.mark.parametrize("class_name", CLASS_ATTRIBUTES)
def test_released_classes_keep_their_attributes(class_name):
    assert set(CLASS_ATTRIBUTES[class_name].split()) <= list_attributes(resolve_name(class_name))


@pytest.mark.parametrize("function_name", RESULT_ATTRIBUTES)
def test_released_results_keep_their_attributes(function_name):
    function = resolve_name(function_name)
    result_type = inspect.get_annotations(function)["return"]
    if isinstance(result_type, str):
        result_type = function.__globals__[result_type]
    assert set(RESULT_ATTRIBUTES[function_name].split()) <= list_attributes(result_type)


@pytest.mark.parametrize(("name", "positional_count", "keywords"), CALL_SIGNATURES)
def test_released_calls_bind(name, positional_count, keywords):
    signature = inspect.signature(resolve_name(name))
    signature.bind(*[None] * positional_count, **dict.fromkeys(keywords.split()))


def test_released_instance_attributes_exist(request):
    engine = resolve_name("ldps_engine:Engine")(resolve_name("ldps_engine.demo:MODEL"))
    truth, _ = resolve_name("ldps_engine.demo:demo_case")()
    grid = engine.model.manifest.grid
    assert resolve_name("ldps_export.darcy:DarcySolution")(truth, grid).head.shape == truth.shape
    assert "config" in engine.model.manifest.provenance

    config_path = request.config.rootpath / "configs" / "darcy-gaussian.toml"
    config = resolve_name("ldps_export.config:load_config")(config_path)
    assert config.prior.karhunen_loeve(config.grid, 2).shape == (2, *truth.shape)


@pytest.mark.parametrize("name", ["DeviceError", "InputError", "ModelError", "SamplingError"])
def test_released_errors_share_a_base_class(name):
    assert issubclass(resolve_name(f"ldps_engine:{name}"), resolve_name("ldps_engine:LdpsError"))
