"""The options and steps that `ldps invert` and `ldps batch` have in common."""

from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from ..core.files import PathLike
from ..core.version import __version__
from .common import (
    MODEL_HELP,
    Backend,
    ClusterAddress,
    Overwrite,
    Precision,
    Samples,
    Seed,
    Threads,
    load_engine,
)

if TYPE_CHECKING:
    from ..engine import Engine
    from ..observations import Observations
    from ..results.ensemble import Fields
    from ..results.result_file import ResultFile

ModelName = Annotated[str, Option("--model", "-m", help=MODEL_HELP)]
Noise = Annotated[
    float | None, Option(help="Relative noise: σ = NOISE × each output's rms, so 0.01 is 1%.")
]
Sigma = Annotated[float | None, Option(help="Absolute noise, in the values' units.")]
BiasSigma = Annotated[
    float | None,
    Option(help="Standard deviation of an error that all readings of a well share."),
]
Covariance = Annotated[
    str | None,
    Option(metavar="FILE", help="Covariance matrix of the rows' errors, as .npy or text."),
]
Sampler = Annotated[
    str | None,
    Option(
        help="A sampler other than the default: mcmc runs Markov chains, and ldps is the paper's. "
        "ldps:RULE sets its guidance rule: adaptive, constant, dps, bayesian, japs or "
        "diffstategrad."
    ),
]
Zeta = Annotated[
    float | None,
    Option(help="The guidance rule's step size.", show_default="the model's; 1 for japs"),
]
Steps = Annotated[
    int | None,
    Option(help="A fixed number of sampler steps.", show_default="chosen by the sampler"),
]
Ess = Annotated[
    int | None,
    Option(help="The effective sample size that --sampler mcmc must reach.", show_default="400"),
]
FirstSample = Annotated[
    int | None,
    Option(
        help="Index of the first member. The samples are appended to a matching result.",
        show_default="0, and the result is replaced",
    ),
]
FirstLayer = Annotated[
    int | None,
    Option(min=0, max=1, metavar="0|1", help="The number of the top layer in the layer column."),
]
Check = Annotated[
    bool,
    Option(help="Reject data that the prior or the samples cannot fit; exclude gross outliers."),
]
Decimal = Annotated[
    str | None, Option(help="The table's decimal mark, '.' or ',', if it is ambiguous.")
]
Isa = Annotated[
    str | None,
    Option(
        help="CPU instruction set, which workers must have.", show_default="the widest supported"
    ),
]


@dataclass(frozen=True)
class InversionOptions:
    """The command-line options that select a model, read tables and configure the sampler."""

    model: ModelName
    noise: Noise = None
    sigma: Sigma = None
    bias_sigma: BiasSigma = None
    covariance: Covariance = None
    samples: Samples = 32
    seed: Seed = 0
    sampler: Sampler = None
    steps: Steps = None
    ess: Ess = None
    zeta: Zeta = None
    first_sample: FirstSample = None
    check: Check = True
    decimal: Decimal = None
    first_layer: FirstLayer = None
    overwrite: Overwrite = False
    cluster: ClusterAddress = None
    threads: Threads = None
    backend: Backend = "auto"
    precision: Precision = "auto"
    isa: Isa = None

    def load_engine(self) -> "Engine":
        return load_engine(self.model, self.backend, self.precision, self.threads, self.isa)

    def read_table(self, path: str) -> "Observations":
        from ..observations import Observations

        return Observations.read(
            path,
            self.noise,
            self.sigma,
            decimal=self.decimal,
            first_layer=self.first_layer,
            bias_sigma=self.bias_sigma,
            covariance=self.covariance,
        )

    def get_sampling_arguments(self) -> dict[str, Any]:
        """Return the keyword arguments that both `Engine.invert` and `invert_cases` accept."""
        from ..model.manifest import Guidance

        return {
            "samples": self.samples,
            "seed": self.seed,
            "sampler": self.sampler,
            "steps": self.steps,
            "ess": self.ess,
            "first_sample": self.first_sample or 0,
            "check": self.check,
            "guidance": None if self.zeta is None else Guidance(self.zeta, self.zeta),
        }

    def make_result_file(self, path: PathLike, *input_paths: PathLike) -> "ResultFile":
        """Return the destination `path` of the result of `input_paths`, such as its table."""
        from ..model.archive import resolve_model_path
        from ..results.result_file import ResultFile

        inputs = [*map(Path, input_paths), resolve_model_path(self.model)]
        inputs += [Path(self.covariance)] if self.covariance else []
        return ResultFile(path, self.first_sample is not None, self.overwrite, inputs)

    def check_appendable(
        self,
        result_file: "ResultFile",
        engine: "Engine",
        wells: "Observations",
        start: "Fields | None" = None,
        max_runs: int | None = None,
    ) -> None:
        """Reject an append to `result_file` before sampling, from the settings known by then.

        `max_runs` is None unless the samples are to be corrected in a simulator.
        """
        from ..observations.resolve import resolve_observations
        from ..results.warm_start import build_start_settings

        if result_file.append:
            settings: dict[str, str | int | float] = {
                "model_sha256": engine.model.digest,
                "seed": self.seed,
                "engine": __version__,
                "backend": engine.backend,
                "isa": engine.isa,
                "precision": engine.precision,
                **({"sampler": self.sampler} if self.sampler else {}),
                **build_start_settings(start),
                "max_runs": max_runs or "not set",
            }
            result_file.check_inputs(resolve_observations(wells, engine.model.manifest), settings)


def format_ranges(indices: list[int]) -> str:
    """Format increasing `indices` as, for example, "0 to 7, 16 to 23"."""
    groups = groupby(enumerate(indices), key=lambda pair: pair[1] - pair[0])
    runs = ([index for _, index in group] for _, group in groups)
    return ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
