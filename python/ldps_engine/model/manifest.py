"""The metadata of a model: `manifest.json` in the model file."""

from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta, Struct, field, structs, to_builtins
from numpy.typing import ArrayLike, NDArray

from ..errors import ResultWarning
from .constraints import Count, NonNegative
from .grids import Grid
from .layout import ParameterLayout, StateLayout
from .quantities import Output, Parameter

FORMAT_VERSION = 2

ANISOTROPY_ARRAYS = "k22", "k33"  # the MODFLOW arrays whose ratio to K is fixed


class Field(Struct, frozen=True):
    """The unknown field that the decoder returns: `transform` of K."""

    transform: Literal["linear", "ln", "log10"] = "ln"
    units: str = "1"  # of K before the transform

    @property
    def label(self) -> str:
        """The field's name in messages and figures, such as "ln K" or "log10 K (K in m/d)"."""
        if self.transform == "linear":
            return "K" if self.units == "1" else f"K ({self.units})"
        return f"{self.transform} K" + ("" if self.units == "1" else f" (K in {self.units})")

    def to_k(self, values: ArrayLike) -> NDArray[np.float64]:
        """Return K, in `units`, for the field `values`."""
        array = np.asarray(values, dtype=float)
        if self.transform == "linear":
            return array
        return np.exp(array) if self.transform == "ln" else 10.0**array

    def from_k(self, k: ArrayLike) -> NDArray[np.float64]:
        """Return the field values for `k`: the inverse of `to_k`."""
        array = np.asarray(k, dtype=float)
        if self.transform == "linear":
            return array
        return np.log(array) if self.transform == "ln" else np.log10(array)


class Clock(Struct, frozen=True):
    """The meaning of simulation time."""

    units: str = "1"  # "s", "min", "h", "d" or "yr"; "1" if undeclared
    start_date: str | None = None  # of time 0, in ISO 8601


class Guidance(Struct, frozen=True):
    """The constants of the step size ζ in the paper's sampler, with the paper's defaults.

    ζ = zeta_min + (zeta_max − zeta_min) η / (η + c γ²), where η is the number of observations per
    cell and γ is the relative noise.

    Attributes:
        zeta_max: The step size for noise-free data.
        zeta_min: The step size for very noisy or very sparse data.
        c: The weight of the noise.
    """

    zeta_max: NonNegative = 0.5
    zeta_min: NonNegative = 0.04
    c: NonNegative = 38.0


class Sampler(Struct, frozen=True):
    """The default sampler's settings for this model (docs/explanation/method.md)."""

    steps: Count = 100
    relaxation: Annotated[float, Meta(ge=0, le=1)] = 0.0


class Verdict(Struct, frozen=True):
    """The conclusion of the training report."""

    failed: bool  # at least one check of the report failed
    text: str


class Manifest(Struct, frozen=True, kw_only=True):
    """The metadata of a model. Its graphs take and return physical values, and scale internally.

    Attributes:
        format: The version of the model format.
        name: The model's name, which results record.
        grid: The grid of the field and of the outputs.
        latent: The shape (C, h, w) of a latent. It is (1, 1, n) if there are `parameters`.
        unknown: The transform and the units of the field.
        parameters: The unknowns beside the field, in the order in which the decoder returns them.
        outputs: The surrogate's outputs, in order.
        clock: The units and the start of the outputs' times.
        sampler: The settings of the default sampler.
        guidance: The step size constants of the paper's sampler.
        family_names: The name of each family of a mixed prior, or empty.
        simulator_k_units: The units of K in the simulator's files, in which K is exported. They
            equal `unknown.units` if either is undeclared ("1").
        surrogate_architecture: The `surrogate.network` table that `ldps train` used, or empty.
        validation: Error metrics on the validation set, by name.
        verdict: The conclusion of the training report, if there was one.
        provenance: A free-form record of how the model was made. No behaviour depends on it.
    """

    format: int = FORMAT_VERSION
    name: str
    grid: Grid
    latent: tuple[Count, Count, Count]
    unknown: Field = Field()
    parameters: tuple[Parameter, ...] = ()
    outputs: tuple[Output, ...] = (Output("head"),)
    clock: Clock = Clock()
    sampler: Sampler = Sampler()
    guidance: Guidance = Guidance()
    family_names: tuple[str, ...] = ()
    simulator_k_units: str = "1"
    surrogate_architecture: dict[str, Any] = field(default_factory=dict)
    validation: dict[str, float] = field(default_factory=dict)
    verdict: Verdict | None = None
    provenance: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if "1" in (self.simulator_k_units, self.unknown.units):
            structs.force_setattr(self, "simulator_k_units", self.unknown.units)

    @property
    def parameter_layout(self) -> ParameterLayout:
        """The layout of θ, which the decoder returns and the surrogate takes."""
        return ParameterLayout(self.grid, self.parameters)

    @property
    def state_layout(self) -> StateLayout:
        """The layout of a state: every output at each of its times."""
        return StateLayout.from_outputs(self.grid, self.outputs)

    @property
    def surrogate_layout(self) -> StateLayout:
        """The layout of the surrogate's result: a state with temporal modes in place of times."""
        return StateLayout.from_outputs(self.grid, self.outputs, use_modes=True)

    @property
    def state_shape(self) -> tuple[int, ...]:
        """The shape of a state, as `StateLayout.shape` defines it."""
        return self.state_layout.shape

    def get_family_name(self, index: int) -> str:
        """Return the name of family `index` of a mixed prior, or "family N" if it has none."""
        return self.family_names[index] if index < len(self.family_names) else f"family {index}"

    @property
    def warnings(self) -> tuple[ResultWarning, ...]:
        """The warnings that apply to every result of this model."""
        if self.verdict is None or not self.verdict.failed:
            return ()
        message = f"the training report finds this model {self.verdict.text}"
        return (ResultWarning("model_unfit", message),)

    def to_runtime_dict(self) -> dict[str, Any]:
        """Return the fields that the runtime reads (csrc/core/manifest.h), as JSON values."""
        keys = "name", "grid", "latent", "unknown", "parameters", "outputs", "sampler", "guidance"
        return {key: to_builtins(getattr(self, key)) for key in keys} | {"extent": self.grid.extent}
