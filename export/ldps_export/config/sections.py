"""The tables of a training configuration, with the defaults of the benchmarks."""

from functools import cached_property
from typing import Annotated, Literal

from msgspec import Meta, Struct

from ldps_engine.model.constraints import Count, NonNegative, Positive
from ldps_engine.model.manifest import Sampler

from ..networks.presets import (
    CompactAutoencoder,
    CompactDenoiser,
    CompactSurrogate,
    ExactDenoiser,
    FaciesAutoencoder,
    LinearPreset,
    MixturePreset,
    NonNegativeInt,
    PaperAutoencoder,
    PaperDenoiser,
    SurrogatePreset,
)
from ..networks.shapes import Shape
from .site import GridSection, Problem

AtLeastTwo = Annotated[int, Meta(ge=2)]


class _Section(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class DataSection(_Section, frozen=True):
    """The number of fields in each split. The splits are disjoint."""

    fields: AtLeastTwo = 8000  # for the autoencoder and the denoiser
    validation: AtLeastTwo = 100
    test: AtLeastTwo = 100


class TrainingSection(_Section, frozen=True):
    """The optimizer's settings for one network."""

    steps: Count = 4000
    batch: Count = 16
    optimizer: Literal["soap", "adam"] = "soap"
    learning_rate: Positive = 0.002
    validate_every: Count = 250  # steps; each validation also writes a checkpoint
    patience: Count = 20  # early stopping: validations without an improvement
    average: Annotated[float, Meta(ge=0, lt=1)] = 0.0  # decay of the weights' moving average


class AutoencoderSection(_Section, frozen=True):
    kl_weight: Positive = 1e-7
    softness: NonNegative = 0.0  # std of the blur of the decoder's target, in cells
    mixed: Annotated[float, Meta(ge=0, lt=1)] = 0.0  # fraction of a batch that is blended
    network: CompactAutoencoder | FaciesAutoencoder | PaperAutoencoder | LinearPreset = (
        CompactAutoencoder()
    )
    training: TrainingSection = TrainingSection()


class DenoiserSection(_Section, frozen=True):
    rank: Count = 64  # principal components in the latents' Gaussian fit
    network: CompactDenoiser | MixturePreset | PaperDenoiser | ExactDenoiser = CompactDenoiser()
    training: TrainingSection = TrainingSection()


class SurrogateSection(_Section, frozen=True):
    """The forward model. Every key but `kind` is a setting of a network."""

    kind: Literal["auto", "native", "network"] = "auto"
    runs: AtLeastTwo = 6000  # of the simulator
    spliced: Annotated[float, Meta(ge=0, le=1)] = 0.0  # fraction of runs on spliced fields
    blurred: Annotated[float, Meta(ge=0, le=1)] = 0.0  # fraction of runs on blurred fields
    start: str | None = None  # the shipped model whose surrogate supplies the initial weights
    network: SurrogatePreset = CompactSurrogate()
    training: TrainingSection = TrainingSection()


class CalibrationSection(_Section, frozen=True):
    """One sample is drawn per case, setting and ζ. With no cases the paper's constants apply."""

    cases: NonNegativeInt = 16
    settings: Annotated[tuple[tuple[Count, NonNegative], ...], Meta(min_length=1)] = (
        (128, 0.01),
        (64, 0.02),
        (256, 0.05),
        (256, 0.1),
    )  # (sensors, γ)
    zetas: Annotated[tuple[Positive, ...], Meta(min_length=2)] = (
        0.005,
        0.01,
        0.02,
        0.05,
        0.15,
        0.5,
    )
    steps: Count = 1000

    def __post_init__(self) -> None:
        if list(self.zetas) != sorted(set(self.zetas)):
            raise ValueError(f"`zetas` is {list(self.zetas)}; expected strictly increasing values")


class SamplerSection(Sampler, frozen=True, forbid_unknown_fields=True):
    """The manifest's `Sampler`, with unknown keys rejected."""


class ReportSection(_Section, frozen=True):
    """The synthetic inversions of test fields with which training ends."""

    cases: NonNegativeInt = 16
    samples: Annotated[int, Meta(ge=20)] = 40  # the minimum for a 90% interval
    wells: Count = 16  # per output
    sigma: Positive | dict[str, Positive] | None = None  # noise std: one value, or one per output


class Config(Problem, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A training configuration, with one attribute for each top-level key of its TOML file."""

    grid: GridSection
    data: DataSection = DataSection()
    autoencoder: AutoencoderSection = AutoencoderSection()
    denoiser: DenoiserSection = DenoiserSection()
    surrogate: SurrogateSection = SurrogateSection()
    sampler: SamplerSection = SamplerSection()
    calibration: CalibrationSection = CalibrationSection()
    report: ReportSection = ReportSection()

    @cached_property
    def explicit_keys(self) -> frozenset[str]:
        """The keys that the file sets inside its tables, such as "report.cases"."""
        return frozenset()  # `load_config` fills it

    def has_explicit_keys(self, table: str) -> bool:
        return any(key.startswith(f"{table}.") for key in self.explicit_keys)

    @property
    def latent(self) -> Shape:
        """The shape of the field's latent: (channels, rows, columns)."""
        return self.autoencoder.network.get_latent_shape(self.site.raster.grid.shape)

    @property
    def state(self) -> tuple[int, ...]:
        """The shape of the simulator's state."""
        return self.site.state_layout.shape
