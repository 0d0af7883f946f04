"""The inputs of every baseline: a model's prior and surrogate, the settings, and a cache."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from ldps_engine import Engine, Model, ModelError, Observations, SamplingError
from ldps_engine.core.files import PathLike
from ldps_engine.model.manifest import Manifest
from ldps_export.config import Config, TrainingSection
from ldps_export.core.workspace import Workspace, load_or_compute
from ldps_export.darcy import Array
from ldps_export.data import Split, prior_fields
from ldps_export.networks.presets import ExactDenoiser
from ldps_export.priors import GaussianPrior
from ldps_export.training.trainer import fit_network, get_checkpoint_path

from ..common.cases import get_case_config
from ..common.settings import BASE_SETTING, SWEEP_SETTINGS, Setting
from .sizes import BaselineSizes

FieldSampler = Callable[[Observations, int, int], Array]  # takes wells, a sample count and a seed


@dataclass(frozen=True)
class Estimator:
    """Maps wells to fields of ln K, (n, ny, nx). A point estimator always returns n = 1."""

    sample_fields: FieldSampler
    digest: str  # identifies all inputs of its training and tuning
    facies: tuple[float, ...]  # estimates are clipped to their range, which never adds error

    def __call__(self, wells: Observations, sample_count: int = 1, seed: int = 0) -> Array:
        fields = self.sample_fields(wells, sample_count, seed)
        if not np.isfinite(fields).all():
            raise SamplingError(f"the estimate of {self.digest} is not finite for seed={seed}")
        return fields.clip(min(self.facies), max(self.facies)) if self.facies else fields


class BaselineContext:
    """Provides the training data of the model at `model_source`, and a cache in `directory`."""

    def __init__(self, model_source: PathLike, sizes: BaselineSizes, directory: Path) -> None:
        self.model_source, self.sizes = model_source, sizes
        self.model = Model.load(model_source)
        self.case_config = get_case_config(self.model)
        self.config = msgspec.convert(self.model.manifest.provenance["config"], Config)
        self.grid, self.seed = self.model.manifest.grid, self.config.seed
        self.symmetries = self.config.site.symmetries
        # The paper varies the sensor count and noise for the Gaussian prior only.
        is_gaussian = isinstance(self.config.prior, GaussianPrior)
        self.settings = SWEEP_SETTINGS if is_gaussian else (BASE_SETTING,)
        directory.parent.mkdir(parents=True, exist_ok=True)
        self.workspace = Workspace(directory, workers=1)
        self._pairs: dict[Split, tuple[Tensor, Tensor]] = {}

    def get_unet_design(self) -> tuple[tuple[int, ...], int, bool]:
        """Return the widths, group count and attention flag of the model's denoiser."""
        preset = self.config.denoiser.network
        if isinstance(preset, ExactDenoiser):
            raise ModelError(
                f"model {self.config.name!r} has an exact denoiser; this baseline expects a UNet"
            )
        return preset.widths, preset.groups, preset.attention

    def select_tuning_settings(self, candidates: Iterable[Setting]) -> list[Setting]:
        """Return the `candidates` that are in `self.settings`, or else the base setting."""
        return [setting for setting in candidates if setting in self.settings] or [BASE_SETTING]

    def load_fields(self, split: Split) -> Tensor:
        """Return the model's fields of `split`, cached because some priors take a minute."""
        path = self.workspace.get_path("fields", self.case_config, self.config.data, split)
        return load_or_compute(path, partial(prior_fields, self.config, split))

    def load_pairs(self, split: Split) -> tuple[Tensor, Tensor]:
        """Return the fields of `split`, and the heads that the surrogate predicts for them."""
        if split not in self._pairs:
            fields = self.load_fields(split)
            heads = Engine(self.model, precision="fp32").forward(fields[:, 0].numpy())
            self._pairs[split] = fields, torch.from_numpy(heads)[:, None]
        return self._pairs[split]

    def get_cache_path(self, stage_name: str, *dependencies: object) -> Path:
        """Return a path keyed by the model, the settings, `stage_name` and `dependencies`."""
        graphs_digest = hashlib.sha256(b"".join(self.model.graphs.values())).hexdigest()
        common_key = graphs_digest, self.case_config, self.config.data, self.settings
        return self.workspace.get_path(stage_name, common_key, dependencies)

    def fit_weights[Network: nn.Module](
        self,
        network: Network,
        compute_loss: Callable[[Network, torch.Generator], Tensor],
        compute_validation_loss: Callable[[Network], Tensor],
        training: TrainingSection,
        cache_path: Path,
    ) -> dict[str, Tensor]:
        """Train `network`, with checkpoints beside `cache_path`, and return its best weights."""
        stage_name = cache_path.stem.rpartition("-")[0]
        losses = compute_loss, compute_validation_loss
        fit_network(
            stage_name, network, *losses, training, self.seed, get_checkpoint_path(cache_path)
        )
        return network.state_dict()

    def replace_prior(self, latent_shape: tuple[int, int, int], **graphs: bytes) -> Model:
        """Return a model of the prior `graphs` and this model's surrogate and surrogate errors."""
        base = self.model.manifest
        manifest = Manifest(
            name=base.name, grid=base.grid, latent=latent_shape, outputs=base.outputs
        )
        array_names = "alpha_bar", "surrogate_error", "typical_state"
        arrays = {name: self.model.arrays[name] for name in array_names}
        return Model(manifest, graphs | {"surrogate": self.model.graphs["surrogate"]}, arrays)

    def make_estimator(self, sample_fields: FieldSampler, cache_path: Path) -> Estimator:
        return Estimator(sample_fields, cache_path.stem, self.config.site.prior.get_facies())
