"""The trained prior of a native model."""

from pathlib import Path

from ...config import Config
from ...core.workspace import Workspace
from ...data import draw_parameters, prior_fields
from ...priors import Array, Split
from ..model_parts import ExportedPrior
from ..prior_export import CHECK_STEPS, export_trained_prior


def draw_theta(config: Config, split: Split, count: int) -> Array:
    """Return θ for the first `count` fields of `split`. A finite prior may have fewer."""
    fields = prior_fields(config, split, count).double().numpy()
    parameters = draw_parameters(config.site, split, range(len(fields)))
    return config.site.parameter_layout.join(fields, parameters)


def export_prior(config: Config, work_directory: Path) -> ExportedPrior:
    """Train the stages that are not cached in `work_directory`, and export them."""
    fields = prior_fields(config, "validation", len(CHECK_STEPS))
    return export_trained_prior(config, Workspace(work_directory), fields, is_native=True)
