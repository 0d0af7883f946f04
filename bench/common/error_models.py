"""A model's likelihood beside the same networks with their error map alone."""

import dataclasses

from ldps_engine import Engine

FITTED_PREFIXES = "error_scale_", "error_correlation_", "error_layer_distance", "wet_margin_"


def make_error_model_variants(engine: Engine) -> dict[str, Engine]:
    """Return, by label, `engine` and one without the arrays that depend on the field."""
    model = engine.model
    arrays = {
        name: array for name, array in model.arrays.items() if not name.startswith(FITTED_PREFIXES)
    }
    baseline = Engine(dataclasses.replace(model, arrays=arrays), threads=engine.threads)
    return {"error map alone": baseline, "default": engine}
