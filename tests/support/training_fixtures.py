"""Fixtures for a training configuration that runs in seconds."""

import pytest

from ldps_export.config import load_config
from ldps_export.core.workspace import Workspace

TINY_TOML = """
name = "tiny"
grid = { nx = 20, ny = 12, dx = 0.05, dy = 0.05 }
prior = { kind = "gaussian" }
data = { fields = 64, validation = 8, test = 8 }

[autoencoder]
network = { preset = "compact", patch = 4, width = 8, blocks = 0 }
training = { steps = 60, learning_rate = 0.02, validate_every = 20 }

[denoiser]
rank = 24
network = { preset = "compact", widths = [4] }
training = { steps = 6, validate_every = 3, average = 0.9 }

[surrogate]
runs = 64
network = { preset = "compact", patch = 4, width = 12, hidden = 12, modes = 3, depth = 1 }
training = { steps = 100, learning_rate = 0.01, validate_every = 50 }

[calibration]
cases = 2
settings = [[32, 0.01], [32, 0.1]]
zetas = [0.001, 0.1, 30.0]
steps = 100

[report]
cases = 2
samples = 20
"""


@pytest.fixture(scope="session")
def tiny_toml():
    return TINY_TOML


@pytest.fixture
def write_tiny_config(tmp_path):
    """A function that writes TINY_TOML with `old` replaced by `new`, and returns its path."""

    def write_config(old="", new=""):
        assert old in TINY_TOML
        path = tmp_path / "tiny.toml"
        path.write_text(TINY_TOML.replace(old, new, 1))
        return path

    return write_config


@pytest.fixture
def config(write_tiny_config):
    return load_config(write_tiny_config())


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path / "work")
