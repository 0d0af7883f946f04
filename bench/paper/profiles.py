"""The scale of a run: its network sizes, case counts and settings."""

from dataclasses import dataclass, replace
from typing import Literal, Self

from ldps_export.core.toml_file import Tables

from ..common.settings import NOISELESS_SETTING, PUBLISHED_ERRORS, SWEEP_SETTINGS, Setting


@dataclass(frozen=True)
class Profile:
    size: Literal["compact", "paper"]  # the shipped networks, or the paper's, which need training
    backend: str
    main_case_count: int  # in the `main` study
    case_count: int
    reduced_case_count: int  # for full-space ensembles
    member_count: int  # ensemble size; a 90% interval needs at least 19
    reduced_member_count: int  # for full-space ensembles and the `surrogates` study
    sweep_settings: tuple[Setting, ...]
    rule_settings: tuple[Setting, ...]
    mixed_settings: dict[str, tuple[Setting, ...]]  # by prior, in addition to the base setting
    surrogate_presets: dict[str, str]  # by architecture
    surrogate_options: Tables  # training options common to all architectures
    surrogate_step_counts: tuple[int, ...]  # each is one training run

    def limit_case_counts(self, maximum: int | None) -> Self:
        """Return this profile with no case count above `maximum`, unless that is None."""
        names = "main_case_count", "case_count", "reduced_case_count"
        counts = {name: min(getattr(self, name), maximum) for name in names if maximum}
        return replace(self, **counts)


NOISE_EXTREMES = NOISELESS_SETTING, Setting(256, 0.1)

PROFILES = {
    "two-cores": Profile(
        size="compact",
        backend="cpu",
        main_case_count=100,
        case_count=20,
        reduced_case_count=10,
        member_count=20,
        reduced_member_count=4,
        sweep_settings=tuple(
            setting
            for setting in SWEEP_SETTINGS
            if setting.sensor_count == 256 or setting.gamma == 0.01
        ),
        rule_settings=tuple(PUBLISHED_ERRORS),
        mixed_settings=dict.fromkeys(("gaussian", "multiscale"), NOISE_EXTREMES),
        surrogate_presets={"FNO": "compact", "ViT": "vit", "DeepONet": "deeponet"},
        surrogate_options={"runs": 1500, "training": {"batch": 8, "learning_rate": 0.004}},
        surrogate_step_counts=(200, 1000),
    ),
    "gpu": Profile(
        size="paper",
        backend="cuda",
        main_case_count=500,
        case_count=500,
        reduced_case_count=500,
        member_count=32,
        reduced_member_count=32,
        sweep_settings=SWEEP_SETTINGS,
        rule_settings=SWEEP_SETTINGS,
        mixed_settings=dict.fromkeys(("gaussian", "multiscale", "binary"), NOISE_EXTREMES),
        surrogate_presets={"FNO": "paper", "ViT": "paper-vit", "DeepONet": "paper-deeponet"},
        surrogate_options={"runs": 4000, "training": {"optimizer": "adam", "learning_rate": 0.001}},
        surrogate_step_counts=(1000, 3000, 10_000, 30_000, 100_000),
    ),
}
