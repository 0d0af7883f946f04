"""Exports a trained prior: its graphs, check values, Gaussian fit and reconstruction errors."""

import torch
from torch import Tensor, nn

from ..config import Config
from ..core.workspace import Workspace
from ..data import prior_fields
from ..networks.diffusion import ALPHA_BAR, add_noise
from ..networks.mixture import MixtureDenoiser
from ..networks.surrogate import compute_mean_relative_error
from ..onnx.export import export_onnx
from .chunks import apply_in_chunks
from .joint_prior import build_joint_prior
from .model_parts import ExportedPrior
from .surrogate_errors import compute_rms
from .trainer import make_generator

CHECK_STEPS = 50.0, 600.0  # one nearly clean latent and one that is mostly noise


def export_trained_prior(
    config: Config, workspace: Workspace, fields: Tensor, is_native: bool = False
) -> ExportedPrior:
    """Return the prior of `config`, with check values from the first of `fields`.

    Stages that are not cached in `workspace` are trained first. `is_native` is as for
    `build_joint_prior`.
    """
    prior = build_joint_prior(config, workspace, is_native)
    errors = _measure_decoder_errors(config, prior.autoencoder)
    t = torch.tensor(CHECK_STEPS)
    with torch.no_grad():
        z, _ = add_noise(prior.encode(fields[: len(t)]), t, make_generator(config.seed))
        check_values = {"z": z, "t": t, "epsilon": prior.denoiser(z, t), "log_k": prior.decoder(z)}
    tensors = {
        "alpha_bar": ALPHA_BAR,
        "decoder_error": torch.tensor(errors["decoder_validation_rms"]),
        **{f"check_{name}": value for name, value in check_values.items()},
        **{f"latent_{name}": value for name, value in prior.gaussian._asdict().items()},
    }
    for module in prior.denoiser.modules():
        if isinstance(module, MixtureDenoiser):
            tensors["gaussian_families"] = module.get_gaussian_family_mask()
    graphs = {
        "denoiser": export_onnx(prior.denoiser, z, t),
        "decoder": export_onnx(prior.decoder, z),
    }
    arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
    provenance = {"torch": str(torch.__version__)}
    return ExportedPrior(graphs, prior.latent_shape, arrays, errors, provenance)


def _measure_decoder_errors(config: Config, vae: nn.Module) -> dict[str, float]:
    """Return the errors of `vae` on the validation and test sets, by name."""
    errors, active = {}, torch.tensor(config.site.active)
    for split in "validation", "test":
        fields = prior_fields(config, split)
        decoded = apply_in_chunks(vae, fields)
        # A field of zeros, such as one facies with K = 1, has no relative error.
        if config.site.scales_with_k and fields.flatten(1).any(dim=1).all():
            errors[f"decoder_{split}_error"] = compute_mean_relative_error(decoded, fields)
        errors[f"decoder_{split}_rms"] = compute_rms((decoded - fields)[:, active])
    return {name: float(error) for name, error in errors.items()}
