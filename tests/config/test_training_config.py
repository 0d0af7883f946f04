import re
from pathlib import Path

import pytest

from ldps_engine.errors import InputError
from ldps_engine.model.archive import list_shipped_models
from ldps_export.config import load_config
from ldps_export.training.cache_keys import get_stage_path

STAGES = "autoencoder", "denoiser", "surrogate"


@pytest.mark.parametrize("name", list_shipped_models())
def test_the_shipped_configurations_describe_the_benchmark(name):
    config = load_config(Path(__file__).parents[2] / "configs" / f"{name}.toml")
    assert (config.name, config.grid.shape, config.latent) == (name, (1, 128, 128), (4, 16, 16))
    assert config.grid.dx == config.grid.dy == 1 / 128


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('name = "tiny"', "", "name"),
        ("nx = 20", "nx = 0", "grid.nx"),
        ("nx = 20", "nx = 20, rotaton = 3", "rotaton"),
        ("nx = 20", "nx = 20, layers = 2", "grid.layers"),
        ("dx = 0.05", "dx = inf", "grid.dx"),
        ('"gaussian"', '"lognormal"', "prior.kind"),
        ("dx = 0.05, dy = 0.05", "dx = 50, dy = 50", "`prior.length` is 0.23"),
        ('"gaussian"', '"binary", length = 300', "`prior.length` is 300"),
        ('"gaussian"', '"binary", low = 20', "low"),
        ('"gaussian"', '"multiscale", short = 0.5', "`short` must be below"),
        ('"gaussian"', '"multiscale", short = 0.01', "`prior.short` is 0.01"),
        ('"gaussian"', '"mixed", families = [{ kind = "binary" }]', "prior.families"),
        ('"compact", widths', '"mixture", widths', 'of the kind "mixed"'),
        ("runs = 64", 'start = "darcy"', "`surrogate.start` must be one of darcy-binary"),
        ("runs = 64", 'start = "darcy-binary"', "128 × 128 cells"),
        ("runs = 64", 'runs = "many"', "surrogate.runs"),
        ("steps = 100,", "step = 100,", "surrogate.training"),
        ('"compact"', '"huge"', "autoencoder.network.preset"),
        ("patch = 4", "patch = 1", "channels"),
        ("rank = 24", "rank = 60", "denoiser.rank"),
        ("cases = 2", "cases = 9", "calibration.cases"),
        ("[32, 0.1]", "[320, 0.1]", "calibration.settings"),
        ("0.001, 0.1", "0.1, 0.001", "zetas"),
        ("steps = 100\n", "steps = 1001\n", "calibration.steps"),
        ("[denoiser]", "[denoiser", "line 11"),
    ],
)
def test_an_invalid_setting_is_rejected_with_its_key(write_tiny_config, old, new, message):
    with pytest.raises(InputError, match=rf"tiny\.toml: .*{re.escape(message)}"):
        load_config(write_tiny_config(old, new))


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("[denoiser]", "[denoser]", "valid keys are name, seed, grid,"),
        ("steps = 100,", "step = 100,", "valid keys are steps, batch, optimizer,"),
        ('"gaussian"', '"binary", lo = 1', "valid keys are kind, length, low, high"),
        (
            '"gaussian"',
            '"mixed", families = [{ kind = "binary" }, { kind = "multiscale", low = 1 }]',
            "`prior.families[1]`; the valid keys are kind, length, short",
        ),
        ('"gaussian"', '"lognormal"', "valid values are 'gaussian', 'multiscale', 'binary',"),
        ("steps = 100,", 'optimizer = "sgd",', "valid values are 'adam', 'soap'"),
    ],
)
def test_an_error_lists_the_valid_keys_or_values(write_tiny_config, old, new, expected):
    with pytest.raises(InputError, match=re.escape(expected)):
        load_config(write_tiny_config(old, new))


def test_a_missing_file_is_rejected(tmp_path):
    with pytest.raises(InputError, match=r"cannot read .*absent\.toml"):
        load_config(tmp_path / "absent.toml")


@pytest.mark.parametrize(
    ("old", "new", "invalidated_stages"),
    [
        ("cases = 2", "cases = 3", ()),
        ("test = 8", "test = 9", ()),
        ("rank = 24", "rank = 20", ("denoiser",)),
        ("steps = 60", "steps = 70", ("autoencoder", "denoiser")),
        ("fields = 64", "fields = 65", ("autoencoder", "denoiser")),
        ("runs = 64", "runs = 65", ("surrogate",)),
        ('"gaussian"', '"gaussian", length = 0.3', STAGES),
        ("dy = 0.05", "dy = 0.06", STAGES),
        ('name = "tiny"', 'name = "tiny"\nseed = 1', STAGES),
    ],
)
def test_a_change_invalidates_only_the_stages_that_depend_on_it(
    config, write_tiny_config, workspace, old, new, invalidated_stages
):
    changed = load_config(write_tiny_config(old, new))
    for stage in STAGES:
        is_stale = get_stage_path(changed, workspace, stage) != get_stage_path(
            config, workspace, stage
        )
        assert is_stale == (stage in invalidated_stages)
