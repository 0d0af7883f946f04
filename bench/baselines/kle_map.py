"""KLE-MAP: L-BFGS on the Karhunen–Loève coefficients of the training fields, with the surrogate."""

import itertools

import numpy as np
import torch
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import minimize
from torch import Tensor, nn

from ldps_engine import Engine, Model, Observations, SamplingError
from ldps_engine.results.metrics import compute_relative_error
from ldps_engine.sensors import locate
from ldps_export import export_onnx
from ldps_export.core.workspace import load_or_compute
from ldps_export.darcy import Array
from ldps_export.networks.linear import WhiteDenoiser

from ..common.cases import draw_case
from ..common.settings import Setting
from .components import compute_principal_components
from .context import BaselineContext, Estimator

# The fraction of the variance that is discarded. The paper's 1e-4 would limit the accuracy to 1%.
TRUNCATED_VARIANCE = 1e-6
PRIOR_WEIGHTS = 0.25, 0.5, 1.0, 2.0, 4.0  # tuning candidates; 1 gives the true MAP
LBFGS_OPTIONS = {"maxcor": 50, "maxiter": 1000, "ftol": 1e-7, "gtol": 0}
# Noise levels of the preliminary fits: on precise data alone, L-BFGS stalls far from the MAP.
CONTINUATION_GAMMAS = 0.1, 0.02, 0.004
FINITE_DIFFERENCE_STEP = 0.1  # in a coefficient, for the Jacobian


class KleMapSolver:
    """Minimises ‖d − û(θ)‖² / σ² + prior_weight · ‖θ‖², where the field is mean + θ · modes.

    L-BFGS runs in coordinates whitened by the Gauss–Newton Hessian at the prior mean.
    """

    def __init__(self, context: BaselineContext, mean: Tensor, modes: Tensor) -> None:
        self.mean = mean.reshape(context.grid.shape).numpy()
        self.modes = modes.reshape(-1, *self.mean.shape[1:]).numpy()
        self.engine = Engine(_build_linear_model(context, mean, modes), precision="fp32", threads=1)
        self.surrogate_error = np.mean(context.model.arrays["surrogate_error"] ** 2) ** 0.5
        self.mean_heads = self.engine.forward(self.mean)
        perturbed_heads = self.engine.forward(self.mean + FINITE_DIFFERENCE_STEP * self.modes)
        self.head_jacobian = (perturbed_heads - self.mean_heads) / FINITE_DIFFERENCE_STEP

    def __call__(self, wells: Observations, prior_weight: float) -> Array:
        mean_square = np.mean(wells.value**2)
        noise_variance = np.mean(wells.sigma**2) + mean_square * self.surrogate_error**2
        sensors = locate(wells, self.engine.model)
        head_scale = np.linalg.norm(wells.value) / np.linalg.norm(sensors.read(self.mean_heads))
        jacobian = head_scale * sensors.read(self.head_jacobian)
        theta, gram = np.zeros(len(jacobian)), jacobian @ jacobian.T
        continuation_variances = [
            variance
            for gamma in CONTINUATION_GAMMAS
            if (variance := mean_square * gamma**2) > 4 * noise_variance
        ]
        for variance in [*continuation_variances, noise_variance]:
            theta = self._run_lbfgs(wells, theta, gram, penalty=variance * prior_weight)
        return self.mean + np.tensordot(theta.astype(np.float32), self.modes, 1)

    def _run_lbfgs(
        self, wells: Observations, initial_theta: Array, gram: Array, penalty: float
    ) -> Array:
        """Minimise ‖d − û(θ)‖² + `penalty` · ‖θ‖², preconditioned with the Jacobian's `gram`."""
        identity = np.eye(len(initial_theta))
        preconditioner = solve_triangular(cholesky(gram / penalty + identity), identity)

        def compute_log_cost(step: Array) -> tuple[float, Array]:
            """The logarithm keeps the line search stable where the heads grow exponentially."""
            theta = initial_theta + preconditioner @ step
            z = theta.reshape(1, -1, 1, 1)
            try:
                misfit, gradient = self.engine.misfit_gradient(z, None, wells)
            except SamplingError:  # the heads overflowed: a large cost makes the search backtrack
                if not step.any():
                    raise
                return float(np.log(np.finfo(np.float32).max)), np.zeros_like(step)
            cost = float(misfit[0]) + penalty * theta @ theta
            return np.log(cost), (gradient.ravel() + 2 * penalty * theta) @ preconditioner / cost

        zero_step = np.zeros(len(initial_theta))
        result = minimize(
            compute_log_cost, zero_step, jac=True, method="L-BFGS-B", options=LBFGS_OPTIONS
        )
        return initial_theta + preconditioner @ result.x


def build_estimator(context: BaselineContext) -> Estimator:
    """Compute the expansion, and select the prior weight with the least validation error."""
    size = context.sizes.kle_map
    expansion_path = context.get_cache_path("kle", size.max_mode_count, TRUNCATED_VARIANCE)
    mean, modes = load_or_compute(
        expansion_path, lambda: _compute_expansion(context, size.max_mode_count)
    )
    solver = KleMapSolver(context, mean, modes)
    tuning_key = size.tuning_case_count, PRIOR_WEIGHTS, CONTINUATION_GAMMAS, LBFGS_OPTIONS
    tuning_path = context.get_cache_path("kle-map", expansion_path.name, *tuning_key)

    def bind_weight(prior_weight: float) -> Estimator:
        return context.make_estimator(lambda wells, *_: solver(wells, prior_weight), tuning_path)

    def evaluate_weights() -> dict[float, float]:
        """Return the geometric mean of the validation errors at each of PRIOR_WEIGHTS."""
        candidates = itertools.starmap(Setting, context.config.calibration.settings)
        settings = context.select_tuning_settings(candidates)
        cases = [
            draw_case(context.case_config, "validation", index, setting)
            for index in range(size.tuning_case_count)
            for setting in settings
        ]
        mean_errors = {}
        for prior_weight in PRIOR_WEIGHTS:
            estimator = bind_weight(prior_weight)
            errors = [
                compute_relative_error(estimator(case.wells)[0], case.truth) for case in cases
            ]
            mean_errors[prior_weight] = float(np.exp(np.mean(np.log(errors))))
        return mean_errors

    errors_by_weight = load_or_compute(tuning_path, evaluate_weights)
    return bind_weight(min(errors_by_weight, key=errors_by_weight.__getitem__))


def _compute_expansion(context: BaselineContext, max_mode_count: int) -> tuple[Tensor, Tensor]:
    """Return the training fields' mean, and modes scaled so that coefficients have variance 1."""
    fields = context.load_fields("train")
    mean, basis, variance, residual_variance = compute_principal_components(fields, max_mode_count)
    unexplained_variance = residual_variance * (len(mean) - len(basis))
    remaining_variance = variance.flip(0).cumsum(0).flip(0) + unexplained_variance
    is_retained = remaining_variance > TRUNCATED_VARIANCE * remaining_variance[0]
    return mean, basis[is_retained] * variance[is_retained, None].sqrt()


def _build_linear_model(context: BaselineContext, mean: Tensor, modes: Tensor) -> Model:
    """Return a model whose decoder is the expansion, so that the engine computes its gradient."""
    linear_layer = nn.utils.skip_init(nn.Linear, *modes.shape)
    linear_layer.load_state_dict({"weight": modes.T, "bias": mean})
    decoder = nn.Sequential(nn.Flatten(), linear_layer, nn.Unflatten(1, context.grid.shape))
    latent_shape = len(modes), 1, 1
    z, t = torch.zeros(1, *latent_shape), torch.zeros(1)
    graphs = {"denoiser": export_onnx(WhiteDenoiser(), z, t), "decoder": export_onnx(decoder, z)}
    return context.replace_prior(latent_shape, **graphs)
