"""The sensor counts and noise levels at which methods are compared."""

from typing import NamedTuple


class Setting(NamedTuple):
    sensor_count: int
    gamma: float  # noise standard deviation, relative to the rms of the exact heads

    def __str__(self) -> str:
        return f"{self.sensor_count} sensors, γ = {self.gamma:g}"


BASE_SETTING = Setting(128, 0.01)
NOISELESS_SETTING = Setting(256, 0.0)

# The paper's full sweep of sensor count and noise.
SWEEP_SETTINGS = tuple(
    Setting(sensor_count, gamma)
    for sensor_count in (16, 32, 64, 128, 256, 512)
    for gamma in (0.0, 0.01, 0.02, 0.05, 0.1)
)

# The relative error of one sample, as published in the paper.
PUBLISHED_ERRORS = {
    NOISELESS_SETTING: 0.022,
    BASE_SETTING: 0.045,
    Setting(64, 0.02): 0.122,
    Setting(256, 0.05): 0.127,
    Setting(256, 0.1): 0.178,
    Setting(128, 0.1): 0.213,
}
