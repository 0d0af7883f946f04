"""The inference engine: a model that is compiled and loaded on a backend."""

import math
import time
from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np
from msgspec.structs import astuple
from numpy.typing import ArrayLike

from . import _runtime
from .backends import BackendOptions, create_backend, validate_options
from .compiler.driver import compile_model_networks, compile_plan
from .compiler.ir import Array
from .compiler.passes.simplify import count_flops
from .core import arguments
from .core.files import PathLike
from .core.version import __version__
from .errors import InputError, SamplingError
from .flow_solver import FlowSolver
from .model.archive import Model
from .model.grids import fill_inactive_cells
from .model.layout import ParameterValues
from .model.manifest import ANISOTROPY_ARRAYS, Guidance
from .observations import Observations
from .observations.resolve import get_output_indices, resolve_observations
from .pack.denoiser import Denoiser
from .pack.gaussian_fit import fit_prior
from .physics import Physics, PhysicsAdapter, get_parameter_shapes
from .results.hydrographs import compute_hydrographs, select_hydrographs
from .results.posterior import Posterior
from .results.warm_start import build_start_settings, parse_start
from .simulator import Simulator, SimulatorAdapter

ProgressCallback = Callable[[float], None]

SAMPLERS = _runtime.SAMPLERS
GUIDANCE_RULES = _runtime.RULES  # the guidance rules of the paper's sampler
_SITE_ARRAY_PREFIXES = "input_", "boundary_"  # of the model's arrays that a result carries


class Engine:
    """Compiles a model and draws samples from it. Several threads may share one engine.

    A field has the shape (ny, nx), or (layers, ny, nx) if the grid has several layers. On an
    unstructured grid it has the shape (layers, cells).

    Args:
        model: The name of a shipped model, the path of a model file, or a `Model`.
        backend: "cpu", "cuda", "onnxruntime", "tensorrt" or "auto". "auto" selects "cuda" if a GPU
            reproduces the CPU's results, and otherwise "cpu". A model that solves its flow exactly
            runs on "cpu" alone.
        precision: "fp32", "bf16", "fp16" or "auto". "auto" is "fp16" on "cuda" if its rounding is
            small beside the surrogate's error, and otherwise "fp32".
        threads: The number of CPU threads. Default: the cores that the process may use.
        isa: The instruction set of a backend on the CPU. Default: the widest that it supports.
        device: The index of the GPU, for a backend on a GPU. Default: 0.
        engines: The directory in which the "tensorrt" backend caches the engines that it builds.

    Attributes:
        model: The loaded `Model`.
        backend: The name of the backend in use; never "auto".
        precision: The precision in use; never "auto".
        threads: The number of CPU threads.
        isa: The instruction set in use, or the GPU's name.
        device: The index of the GPU; 0 on the CPU.
        fallback_reason: Why "auto" rejected a GPU, or None.

    Raises:
        InputError: An argument is invalid, or does not apply to the backend.
        ModelError: The model cannot be read or compiled, or does not reproduce its check values.
        DeviceError: The backend is not installed, or cannot use the device.
    """

    def __init__(
        self,
        model: PathLike | Model,
        backend: str = "auto",
        precision: str = "auto",
        threads: int | None = None,
        *,
        isa: str | None = None,
        device: int | None = None,
        engines: PathLike | None = None,
    ) -> None:
        options = BackendOptions(precision, threads, isa, device, engines)
        validate_options(backend, options)
        self.model = model if isinstance(model, Model) else Model.load(model)
        requested_backend = create_backend(backend, options, self.model.flow is not None)
        self._manifest = self.model.manifest
        self._field_shape = self._manifest.grid.get_public_shape()
        self._theta_size = math.prod(self._manifest.parameter_layout.shape)
        compiled = compile_model_networks(self.model)
        self._network_flops = {
            name: count_flops([network.y, network.dx])
            for name, network in compiled.items()
            if network.dx
        }
        requested_backend.load_networks(compiled)
        plan = compile_plan(self.model, compiled, requested_backend.needs_kernels)
        loaded = requested_backend.load_plan(plan)
        self._runtime = loaded.runtime
        self._backend = loaded.backend
        self.backend = loaded.backend.name
        self.precision = loaded.precision
        self.threads = loaded.backend.thread_count
        self.isa = loaded.backend.isa
        self.device = loaded.backend.device or 0
        self.fallback_reason = loaded.fallback_reason

    def __repr__(self) -> str:
        return f"<Engine {self._manifest.name!r} on {self.backend} ({self.isa}, {self.precision})>"

    @cached_property
    def flops(self) -> dict[str, float]:
        """The floating-point operations of one forward pass and one VJP, by network name.

        For a model that solves its flow exactly, "flow" is an estimate for the solver.
        """
        flops: dict[str, float] = dict(self._network_flops)
        if self.model.flow is not None:
            flops["flow"] = FlowSolver(self.model.flow, threads=1).estimated_flops
        return flops

    def invert(
        self,
        wells: Observations,
        samples: int = 32,
        seed: int = 0,
        *,
        sampler: str | None = None,
        steps: int | None = None,
        start: Posterior | ArrayLike | None = None,
        ess: int | None = None,
        initial_noise: ArrayLike | None = None,
        first_sample: int = 0,
        check: bool = True,
        guidance: Guidance | None = None,
        physics: Physics | None = None,
        simulator: Simulator | None = None,
        max_runs: int | None = None,
        progress: ProgressCallback | None = None,
    ) -> Posterior:
        """Draw samples of the field and of the parameters from their posterior given `wells`.

        Sample i depends only on `seed`, i and `start`, so an ensemble can be drawn in parts, except
        with the sampler "mcmc".

        Args:
            wells: The observations and their noise levels.
            samples: The number of samples.
            seed: The random seed, from 0 to 2⁶⁴ − 1.
            sampler: "rto" (the default), "mcmc" for Markov chains that run to an effective sample
                size, or "ldps" for the paper's sampler. A colon after "ldps" adds a guidance rule,
                as in "ldps:dps".
            steps: A fixed number of steps. By default "rto" takes as many as the case needs, and
                "ldps" takes every step of the model's schedule.
            start: A warm start: an earlier posterior of this model, or n latents (n, C, h, w).
                Sample i starts from latent i modulo n, or with a learned prior starts cold if
                i ≥ n. `wells` must still hold all the data, earlier rows included. It applies
                only to "rto".
            ess: The effective sample size that "mcmc" must reach. Default: 400.
            initial_noise: Initial latents (samples, C, h, w), in place of standard normal draws.
            first_sample: The index of the first sample.
            check: Whether to exclude gross outliers, and to reject data that the prior or the
                samples cannot fit. If false, these conditions are warnings in the result.
            guidance: The step size constants of the paper's sampler. Default: the model's.
            physics: A forward model to use in place of the surrogate. The result then has no
                hydrographs.
            simulator: A simulator in which each sample is corrected: it is run, shifted by its own
                surrogate error and fitted further. The result then has the simulator's
                predictions, no surrogate error in `sigma`, and no hydrographs. It applies only to
                "rto".
            max_runs: The simulator runs after which a sample that still does not fit is replaced.
                Default: 4.
            progress: A function that receives the completed fraction, from 0 to 1. An exception
                that it raises cancels the run.

        Returns:
            The samples, with their predictions, settings and warnings.

        Raises:
            InputError: An argument is invalid, an observation does not fit the model's grid,
                outputs or units, or `check` rejects the data.
            SamplingError: A sample became NaN or infinite, or almost every draw is dry.
            DeviceError: The device failed.
        """
        start_time = time.perf_counter()
        wells = self._resolve_wells(wells)
        native_wells = self._to_native_wells(wells)
        latent_shape = self._manifest.latent
        uses_model_predictions = physics is None and simulator is None
        series = select_hydrographs(wells, self._manifest, is_enabled=uses_model_predictions)
        sample_count = arguments.parse_sample_count(
            samples, self._theta_size + math.prod(latent_shape) + len(wells) + series.value_count
        )
        seed = arguments.parse_seed(seed)
        if initial_noise is not None:
            initial_noise = arguments.parse_batch("initial_noise", initial_noise, latent_shape)
        start_latents = parse_start(start, self.model)
        request = _runtime.Request(
            sample_count,
            seed,
            first_sample,
            steps,
            initial_noise,
            str(sampler) if sampler else None,
            astuple(guidance) if guidance else None,
            bool(check),
            start_latents,
            ess,
            self._wrap_simulator(simulator, wells),
            max_runs,
        )
        result = self._runtime.invert(
            native_wells,
            request,
            self._wrap_physics(physics, wells),
            progress,
            lambda: self._runtime_with_gaussian_fit,
        )
        theta, latents, predicted, sigma, sampler_settings, warnings, chi2, run_counts = result
        settings: dict[str, str | int | float] = {
            "engine": __version__,
            "model": self._manifest.name,
            "model_sha256": self.model.digest,
            "backend": self.backend,
            "isa": self.isa,
            "precision": self.precision,
            **sampler_settings,
            **({} if physics is None else {"physics": "given"}),
            **({} if check else {"check": "off"}),
            "samples": sample_count,
            "seed": seed,
            "first_sample": int(first_sample),
            "initial_noise": "seeded" if initial_noise is None else "given",
            **build_start_settings(start_latents),
        }
        theta = theta.reshape(sample_count, self._theta_size)
        # This precedes `Posterior`, which writes NaN to the inactive cells of θ's fields.
        hydrographs = compute_hydrographs(series, self.model, theta, self._predict_modes)
        fields, parameters = self._split_theta(theta)
        arrays = self.model.arrays
        return Posterior(
            fields,
            predicted,
            wells,
            sigma,
            self._manifest,
            settings,
            time.perf_counter() - start_time,
            arrays.get("mask"),
            {name: arrays[key] for name in ANISOTROPY_ARRAYS if (key := f"{name}_ratio") in arrays},
            (*wells.warnings, *series.warnings, *warnings, *self._manifest.warnings),
            latents=latents.reshape(sample_count, *latent_shape),
            parameters=parameters,
            site_arrays={
                name: array
                for name, array in arrays.items()
                if name.startswith(_SITE_ARRAY_PREFIXES)
            },
            hydrographs=hydrographs,
            stored_chi2=chi2,
            run_counts=None if simulator is None else run_counts,
        )

    def sample_prior(
        self, samples: int = 16, seed: int = 0, *, steps: int | None = None, first_sample: int = 0
    ) -> Array:
        """Draw fields from the diffusion prior, by DDIM.

        A model that solves its flow exactly draws a field again if it runs dry.

        Args:
            samples: The number of fields.
            seed: The random seed, from 0 to 2⁶⁴ − 1.
            steps: The number of diffusion steps, or None for the default.
            first_sample: The index of the first sample.

        Returns:
            The fields, of shape (samples, *field).

        Raises:
            InputError: An argument is invalid.
            SamplingError: A sample became NaN or infinite.
        """
        return self.sample_joint_prior(samples, seed, steps=steps, first_sample=first_sample)[0]

    def sample_joint_prior(
        self, samples: int = 16, seed: int = 0, *, steps: int | None = None, first_sample: int = 0
    ) -> tuple[Array, ParameterValues]:
        """Draw the fields of `sample_prior` together with their parameters.

        Args:
            samples: The number of samples.
            seed: The random seed, from 0 to 2⁶⁴ − 1.
            steps: The number of diffusion steps, or None for the default.
            first_sample: The index of the first sample.

        Returns:
            The fields, and the values (samples, ...) of each parameter by name. They are the
            arguments of `forward`.

        Raises:
            InputError: An argument is invalid.
            SamplingError: A sample became NaN or infinite.
        """
        sample_count = arguments.parse_sample_count(samples, self._theta_size)
        seed = arguments.parse_seed(seed)
        request = _runtime.Request(sample_count, seed, first_sample, steps)
        return self._split_theta(self._runtime.sample_prior(request).reshape(sample_count, -1))

    def forward(self, log_k: ArrayLike, parameters: Mapping[str, ArrayLike] | None = None) -> Array:
        """Evaluate the surrogate, or solve the model's flow problem.

        Args:
            log_k: Fields of shape (n, *field). An inactive cell may hold NaN, as in a posterior's
                samples, which counts as the median of the active cells.
            parameters: Values by name, as in `Posterior.parameters`: one set for all fields, or one
                for each. A parameter that is omitted has its prior's geometric mean, which is 1 for
                a multiplier.

        Returns:
            The outputs (n, ny, nx), or (n, channels, ny, nx) for several channels. Channels count
            layers, then times, then outputs. An unstructured grid gives (n, channels, cells), and
            a model with an output that has no position gives (n, size). In every case, with
            `layout = model.manifest.state_layout`, `layout.split(result.reshape(n, *layout.shape))`
            gives each output as (n, times, layers, ny, nx).

        Raises:
            InputError: `log_k` has another shape, or holds any other value that is not finite; or
                a parameter is unknown, has another size, or is not positive.
            SamplingError: The surrogate returned NaN or infinity, or a flow solution is dry or
                failed.
        """
        fields = arguments.parse_batch("log_k", log_k, self._field_shape)
        if not isinstance(parameters, Mapping | None):
            raise InputError(f"parameters must be a dict, not {type(parameters).__name__}")
        if (mask := self.model.arrays.get("mask")) is not None:
            fields = fill_inactive_cells(fields, mask)
        theta = self._manifest.parameter_layout.join(fields, parameters)
        try:
            states = self._runtime.surrogate(theta)
        except SamplingError as error:
            if parameters or not self._manifest.parameters:
                raise
            raise SamplingError(
                f"{error}. Its parameters have their prior's geometric means: pass its own, as "
                "`parameters`, from `Posterior.parameters` or `sample_joint_prior`"
            ) from error
        shape = self._manifest.state_shape
        if self._manifest.state_layout.is_spatial:
            shape = self._manifest.grid.get_public_shape(shape[0])
        return states.reshape(len(fields), *shape)

    def misfit_gradient(
        self, z: ArrayLike, t: int | None, wells: Observations, *, physics: Physics | None = None
    ) -> tuple[Array, Array]:
        """Compute the misfit ‖d − û(z)‖² and its gradient with respect to the latents.

        Args:
            z: Latents of shape (n, C, h, w).
            t: The diffusion step of `z`, or None for clean latents, which skip the denoiser.
            wells: The observations d.
            physics: A forward model to use in place of the surrogate.

        Returns:
            The misfits (n,), and their gradients in the shape of `z`.

        Raises:
            InputError: An argument is invalid, or an observation does not fit the model.
        """
        latents = arguments.parse_batch("z", z, self._manifest.latent)
        wells = self._resolve_wells(wells)
        misfit, gradient = self._runtime.misfit_gradient(
            self._to_native_wells(wells), latents, t, self._wrap_physics(physics, wells)
        )
        return misfit, gradient.reshape(latents.shape)

    def make_step_size_function(self, wells: Observations) -> Callable[[Guidance], float]:
        """Return the paper's sampler's step size ζ for `wells`, as a function of `Guidance`."""
        native_wells = self._to_native_wells(self._resolve_wells(wells))
        likelihood = _runtime.Likelihood(self._runtime, native_wells)
        return lambda guidance: likelihood.step_size(astuple(guidance))

    def profile(self, wells: Observations, steps: int = 20) -> list[tuple[str, float, float]]:
        """Time each kernel of one guided step.

        Args:
            wells: The observations that guide the step.
            steps: The number of steps to average over.

        Returns:
            The name, the seconds and the floating-point operations of each kernel, in execution
            order. "onnxruntime" and "tensorrt" give one row per graph.

        Raises:
            InputError: `steps` is invalid, or an observation does not fit the model.
        """
        return self._runtime.profile(self._to_native_wells(self._resolve_wells(wells)), steps)

    def plan(self) -> bytes:
        """Compile the model for the C library, with a Gaussian fit of its prior.

        Returns:
            The contents of a plan file.
        """
        return self._compile_plan_with_fit(include_kernels=True)

    def _compile_plan_with_fit(self, include_kernels: bool) -> bytes:
        """Compile a plan, and estimate the Gaussian fit of the prior if the model stores none."""
        compiled, fit_arrays = compile_model_networks(self.model), None
        if "latent_mean" not in self.model.arrays:
            denoiser = Denoiser(compiled["denoiser"], self.model.arrays["alpha_bar"], self.threads)
            fit_arrays = fit_prior(denoiser).to_arrays()
        return compile_plan(self.model, compiled, include_kernels, fit_arrays)

    @cached_property
    def _runtime_with_gaussian_fit(self) -> _runtime.Runtime:
        if "latent_mean" in self.model.arrays:
            return self._runtime
        precision = getattr(_runtime.Precision, self.precision)
        native_backend = self._backend.create_native_backend(precision)
        plan = self._compile_plan_with_fit(self._backend.needs_kernels)
        return _runtime.Runtime(plan, native_backend)

    def _split_theta(self, theta: Array) -> tuple[Array, ParameterValues]:
        """Return the fields and the parameters of the rows `theta`, in their public shapes."""
        fields, values = self._manifest.parameter_layout.split(theta)
        for name, shape in get_parameter_shapes(self._manifest).items():
            values[name] = values[name].reshape(len(theta), *shape)
        return np.ascontiguousarray(fields).reshape(len(theta), *self._field_shape), values

    def _predict_modes(self, theta: Array) -> Array:
        """Return the forward model's results for the rows `theta`, in `surrogate_layout`."""
        if self.model.flow is None:
            return self._runtime.forward("surrogate", theta, 0)
        return self._runtime.surrogate(theta)

    def _resolve_wells(self, wells: Observations) -> Observations:
        if not isinstance(wells, Observations):
            raise InputError(f"wells must be Observations, not {type(wells).__name__}")
        return resolve_observations(wells, self._manifest)

    def _to_native_wells(self, resolved_wells: Observations) -> _runtime.Wells:
        return resolved_wells.to_native(get_output_indices(resolved_wells, self._manifest))

    def _wrap_physics(self, physics: Physics | None, wells: Observations) -> PhysicsAdapter | None:
        return None if physics is None else PhysicsAdapter(physics, self._manifest, len(wells))

    def _wrap_simulator(
        self, simulator: Simulator | None, wells: Observations
    ) -> SimulatorAdapter | None:
        if simulator is None:
            return None
        return SimulatorAdapter(simulator, self._manifest, len(wells), self._split_theta)
