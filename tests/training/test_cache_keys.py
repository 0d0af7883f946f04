"""Each cached stage's key changes with each of its inputs, and with nothing else."""

import dataclasses
import os
import re
from pathlib import Path

import msgspec
import numpy as np
import pytest
import torch

from ldps_engine import Engine, InputError, Model
from ldps_export.config import load_config
from ldps_export.core.workspace import Workspace
from ldps_export.data import prior_fields
from ldps_export.training import stages, surrogate_stage
from ldps_export.training.cache_keys import get_inference_key, get_stage_path
from ldps_export.training.stale_surrogates import check_simulator_unchanged
from support.aquifers import K, needs_mf6, write_aquifer

SITE_TOML = """
name = "keys"
seed = 0
field = { transform = "ln", units = "m/d" }
data = { fields = 20, validation = 4, test = 4 }
report = { cases = 2 }

[grid]
nx = 8
ny = 8
dx = 10
dy = 10
origin = [0, 0]
rotation = 0
units = "m"
active = "active.npy"
crs = "EPSG:32614"

[prior]
kind = "stack"
path = "stack"
transform = "ln"

[simulator]
kind = "python"
file = "flow.py"
function = "solve"
files = ["rates.txt"]
external_files = ["../datum.txt"]
outputs = [{ name = "head", units = "m", natural_zero = false }]

[autoencoder]
network = { preset = "compact", patch = 4, width = 8, blocks = 0, channels = 2 }
training = { steps = 2 }

[denoiser]
rank = 4
network = { preset = "compact", widths = [4] }
training = { steps = 2 }

[surrogate]
runs = 20
"""
SMALL_SURROGATE = """
network = { preset = "compact", patch = 4, width = 8, hidden = 8, modes = 1, depth = 1 }
training = { steps = 2 }
"""
FLOW_SCRIPT = "import limits\ndef solve(y): return y + limits.HEAD\nother = solve"
ALL_STAGES = "autoencoder", "denoiser", "surrogate"
PRIOR_STAGES, SURROGATE_STAGE = ("autoencoder", "denoiser"), ("surrogate",)
STACK = np.random.default_rng(0).normal(size=(2, 30, 8, 8))
CONFIG_FILE = Path(__file__).parents[2] / "configs/darcy-gaussian.toml"


def write_site(directory):
    (directory / "stack").mkdir(parents=True)
    np.save(directory / "stack/part2.npy", STACK[0])
    np.save(directory / "stack/part10.npy", STACK[1])
    np.save(directory / "active.npy", np.arange(64).reshape(8, 8))
    texts = {
        "site.toml": SITE_TOML,
        "flow.py": FLOW_SCRIPT,
        "limits.py": "HEAD = 1",
        "rates.txt": "1",
    }
    for name, text in (texts | {"../datum.txt": "1"}).items():
        (directory / name).write_text(text)
    return directory


def get_keys(config, workspace):
    return {stage: get_stage_path(config, workspace, stage).name for stage in ALL_STAGES}


def make_text_edit(old, new, name="site.toml"):
    """Return a function that replaces `old` by `new` in the file `name` of a site directory."""

    def edit(directory):
        text = (directory / name).read_text()
        assert old in text
        (directory / name).write_text(text.replace(old, new, 1))

    return edit


def rewrite_stack(directory):
    """Change the content, but neither the size nor the modification time."""
    status = (path := directory / "stack/part2.npy").stat()
    np.save(path, STACK[0] + 1)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


# name: (function that edits a site directory, stages whose keys must change)
EDITS = {
    "name": (make_text_edit('"keys"', '"other"'), ()),
    "crs": (make_text_edit("32614", "32615"), ()),
    "no crs": (make_text_edit('crs = "EPSG:32614"', ""), ()),
    "report": (make_text_edit("cases = 2", "cases = 3"), ()),
    "seed": (make_text_edit("seed = 0", "seed = 1"), ALL_STAGES),
    "transform": (make_text_edit('"ln"', '"log10"'), ALL_STAGES),
    "units": (make_text_edit("m/d", "m/s"), ALL_STAGES),
    "origin": (make_text_edit("[0, 0]", "[0, 1]"), ALL_STAGES),
    "rotation": (make_text_edit("rotation = 0", "rotation = 1"), ALL_STAGES),
    "mask": (lambda site: np.save(site / "active.npy", np.ones((8, 8))), ALL_STAGES),
    "stack content": (rewrite_stack, ALL_STAGES),
    "stack order": (
        lambda site: (site / "stack/part10.npy").rename(site / "stack/part1.npy"),
        ALL_STAGES,
    ),
    "function": (make_text_edit('"solve"', '"other"'), SURROGATE_STAGE),
    "output units": (make_text_edit('"m", natural', '"ft", natural'), SURROGATE_STAGE),
    "natural zero": (make_text_edit("false", "true"), SURROGATE_STAGE),
    "script": (make_text_edit("+", "-", "flow.py"), SURROGATE_STAGE),
    "unlisted module": (make_text_edit("1", "2", "limits.py"), SURROGATE_STAGE),
    "listed data": (make_text_edit("1", "2", "rates.txt"), SURROGATE_STAGE),
    "external data": (make_text_edit("1", "2", "../datum.txt"), SURROGATE_STAGE),
}


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path / "work", workers=1)


@pytest.mark.parametrize("name", EDITS)
def test_edit_changes_exactly_the_dependent_keys(tmp_path, workspace, name):
    site, (edit, expected_stages) = write_site(tmp_path / "site"), EDITS[name]
    before = get_keys(load_config(site / "site.toml"), workspace)
    edit(site)
    after = get_keys(load_config(site / "site.toml"), workspace)
    assert tuple(stage for stage in ALL_STAGES if before[stage] != after[stage]) == expected_stages


def iter_numeric_mutations(section, prefix=""):
    """Yield (key, copy of `section`) with each number in it changed in turn."""
    for name, value in msgspec.structs.asdict(section).items():
        if isinstance(value, msgspec.Struct):
            for key, changed in iter_numeric_mutations(value, f"{prefix}{name}."):
                yield key, msgspec.structs.replace(section, **{name: changed})
        elif type(value) in (int, float):
            yield prefix + name, msgspec.structs.replace(section, **{name: value + 1})


def test_every_numeric_setting_is_in_the_keys_of_its_stages(workspace):
    expected_stages = {
        r"seed|grid\.|prior\.|data\.validation": ALL_STAGES,
        r"autoencoder\.|data\.fields": PRIOR_STAGES,
        r"denoiser\.": ("denoiser",),
        r"surrogate\.": SURROGATE_STAGE,
        r"sampler\.|calibration\.|report\.|data\.test": (),
    }
    config = load_config(CONFIG_FILE)
    grid = msgspec.structs.replace(config.grid, nx=8, ny=8, dx=10.0, dy=10.0)
    config = msgspec.structs.replace(config, grid=grid, prior=type(config.prior)(length=20.0))
    before, mutations = get_keys(config, workspace), dict(iter_numeric_mutations(config))
    del mutations["grid.layers"]  # the darcy simulator has one
    assert len(mutations) > 40
    for key, changed in mutations.items():
        [expected] = [value for pattern, value in expected_stages.items() if re.match(pattern, key)]
        after = get_keys(changed, workspace)
        assert tuple(stage for stage in ALL_STAGES if before[stage] != after[stage]) == expected, (
            key
        )


def test_every_key_includes_engine_version(workspace, monkeypatch):
    before = workspace.get_path("any stage", 1)
    monkeypatch.setattr("ldps_engine.__version__", "9.0")
    assert workspace.get_path("any stage", 1) != before


def test_inference_key_depends_on_model_but_not_crs(tiny_model):
    model = tiny_model if isinstance(tiny_model, Model) else Model.load(tiny_model)

    def get_key(arrays=model.arrays, **changes):
        manifest = msgspec.structs.replace(model.manifest, **changes)
        changed = dataclasses.replace(model, manifest=manifest, arrays=arrays)
        return get_inference_key(Engine(changed, "cpu", "fp32", threads=1))

    key, [output] = get_key(), model.manifest.outputs
    assert get_key(grid=msgspec.structs.replace(model.manifest.grid, crs="EPSG:32614")) == key
    assert get_key(outputs=(msgspec.structs.replace(output, name="other"),)) != key
    assert get_key(model.arrays | {"decoder_error": np.array(0.123, np.float32)}) != key


def test_denoiser_is_retrained_when_autoencoder_weights_change(tmp_path, workspace):
    config = load_config(write_site(tmp_path / "site") / "site.toml")
    mean = stages.run_denoiser_stage(config, workspace)[1].mean
    weights = torch.load(path := get_stage_path(config, workspace, "autoencoder"))
    torch.save({name: 1.5 * value for name, value in weights.items()}, path)
    assert not torch.equal(stages.run_denoiser_stage(config, workspace)[1].mean, mean)


def test_surrogate_is_retrained_when_an_unhashed_input_changes(tmp_path, monkeypatch):
    site = write_site(tmp_path / "site")
    make_text_edit("runs = 20", f"runs = 20\n{SMALL_SURROGATE}")(site)
    (site / "flow.py").write_text("import os\ndef solve(y): return y + float(os.environ['DATUM'])")
    config = load_config(site / "site.toml")

    def predict_mean(workspace):
        fields = prior_fields(config, "validation")
        return surrogate_stage.run_surrogate_stage(config, workspace)(fields).detach().mean()

    monkeypatch.setenv("DATUM", "0")
    first_mean = predict_mean(Workspace(tmp_path / "work", workers=1))
    workspace = Workspace(tmp_path / "work", workers=1)
    assert predict_mean(workspace) == first_mean
    check_simulator_unchanged(config, workspace)
    assert not list(workspace.directory.glob("stale-*"))

    monkeypatch.setenv("DATUM", "100")
    workspace = Workspace(tmp_path / "work", workers=1)
    assert predict_mean(workspace) - first_mean == pytest.approx(100, abs=1)
    monkeypatch.setenv("DATUM", "200")
    with pytest.raises(InputError, match="changed during training"):
        check_simulator_unchanged(config, workspace)


def test_nothing_is_cached_if_prior_file_changes_during_training(tmp_path, workspace):
    site = write_site(tmp_path / "site")
    config = load_config(site / "site.toml")
    before = prior_fields(config, "train")
    rewrite_stack(site)
    with pytest.raises(InputError, match="a file of `prior` changed during training"):
        stages.run_autoencoder_stage(config, workspace)
    assert not list(workspace.directory.iterdir())
    assert not torch.equal(prior_fields(load_config(site / "site.toml"), "train"), before)


@needs_mf6
def test_the_surrogate_key_follows_the_simulation_k_only_if_that_is_the_mean(tmp_path, workspace):
    def get_surrogate_path(k, mean):
        write_aquifer(tmp_path / "model", k, npf={})
        (tmp_path / "site.toml").write_text(
            'name = "mean"\nsimulator = { kind = "modflow6", folder = "model" }\n'
            f'prior = {{ kind = "variogram", model = "cubic", length = 300, sd_ln = 1, {mean} }}'
        )
        return get_stage_path(load_config(tmp_path / "site.toml"), workspace, "surrogate")

    for mean, expected_count in ('mean = "model"', 2), ("geometric_mean = 5", 1):
        assert len({get_surrogate_path(k, mean) for k in (K, 2 * K)}) == expected_count
