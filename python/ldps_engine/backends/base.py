"""The interface between `Engine` and a backend."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from .. import _runtime
from ..compiler.ir import Network
from ..core import arguments
from ..core.files import PathLike
from ..errors import InputError


@dataclass(frozen=True)
class BackendOptions:
    """The arguments of `Engine` that configure a backend, before validation."""

    precision: str = "auto"
    threads: int | None = None
    isa: str | None = None
    device: int | None = None
    engines: PathLike | None = None


class LoadedPlan(NamedTuple):
    """A plan that is ready to run."""

    runtime: _runtime.Runtime
    backend: "Backend"  # the one that runs it
    precision: str
    fallback_reason: str | None = None  # why the automatic selection rejected a GPU


class Backend(ABC):
    """Validates the options for one kind of hardware or library, and loads plans on it.

    Attributes:
        precisions: The precisions to try, in order of preference.
        thread_count: The number of CPU threads.
        device: The index of the GPU, or None on the CPU.
        isa: The CPU's instruction set, or the GPU's name.
    """

    name: ClassVar[str]
    needs_kernels: ClassVar[bool] = True  # whether a plan must hold the compiler's kernels
    accepts_engines: ClassVar[bool] = False  # whether the `engines` option applies

    def __init__(self, options: BackendOptions) -> None:
        self.options = options
        self.precisions = _runtime.list_precision_candidates(self.name, str(options.precision))
        self.thread_count = arguments.resolve_thread_count(options.threads)
        if options.engines is not None and not self.accepts_engines:
            raise InputError(
                f"engines='{options.engines}' is for the tensorrt backend only, not for {self.name}"
            )
        self.device: int | None = None
        if self.should_use_gpu():
            if options.isa is not None:
                raise InputError(
                    f"isa={options.isa!r} is for backends on the CPU only, "
                    f"but {self.name} runs on a GPU"
                )
            device = 0 if options.device is None else options.device
            self.device = arguments.parse_integer("device", device, 0, 2**31 - 1)
            self.isa = self.get_gpu_name(self.device)
        else:
            if options.device is not None:
                raise InputError(
                    f"device={options.device!r} is for backends on a GPU only, "
                    f"but {self.name} runs on the CPU"
                )
            supported_isas = _runtime.isas()
            self.isa = arguments.parse_choice(
                "isa", options.isa or supported_isas[0], supported_isas
            )

    def should_use_gpu(self) -> bool:
        """Whether `self.options` select a GPU. If so, the subclass must define `get_gpu_name`."""
        return False

    def get_gpu_name(self, device: int) -> str:
        """Return the name of GPU `device`. Raise `DeviceError` if the backend cannot use it."""
        raise NotImplementedError

    def load_networks(self, networks: Mapping[str, Network]) -> None:  # noqa: B027
        """Prepare to run `networks`, before any of their plans is loaded. A no-op by default."""

    @abstractmethod
    def create_native_backend(self, precision: _runtime.Precision) -> _runtime.Backend:
        """Return the C++ backend that runs plans at `precision`."""

    def create_candidates(self) -> list[tuple[_runtime.Precision, _runtime.Backend]]:
        """Return each of `self.precisions` with its C++ backend."""
        return [(precision, self.create_native_backend(precision)) for precision in self.precisions]

    def load_plan(self, plan: bytes) -> LoadedPlan:
        """Load `plan` at the first precision that reproduces the model's check values."""
        runtime, precision = _runtime.load(plan, self.name, self.create_candidates())
        return LoadedPlan(runtime, self, precision)
