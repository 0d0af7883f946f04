"""The models and methods of a profile, and their scores on each prior's cases."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure

from ldps_engine import Model
from ldps_engine.model.archive import resolve_model_path
from ldps_engine.model.manifest import Guidance
from ldps_export.config import Config
from ldps_export.core.workspace import Workspace
from ldps_export.darcy import Array

from .. import baselines
from ..common.cases import Case, CaseConfig, draw_case, load_shipped_config
from ..common.settings import Setting
from ..common.tables import Table
from . import models
from .evaluation import Evaluator, Score
from .methods import Method, make_engine_method
from .profiles import Profile

PRIOR_FAMILIES = "gaussian", "multiscale", "binary"
PAPER_SAMPLER_LABEL = "Paper's sampler"
DEFAULT_SAMPLER_LABEL = "Default's mean"
BASELINE_LABELS = {
    "full-space": "Full-space DPS",
    "kle-map": "KLE-MAP",
    "inverse-fno": "Inverse FNO",
    "cldm": "CLDM",
}


class StudyResult(NamedTuple):
    tables: list[Table]
    figure: Figure | None = None


class Experiment:
    """Models are identified by the name of their prior, and trained in `directory` on first use."""

    def __init__(self, profile: Profile, evaluator: Evaluator, directory: Path) -> None:
        self.profile, self.evaluator, self.directory = profile, evaluator, directory
        self.workspace = Workspace(directory / "training", evaluator.worker_count)
        self.get_config = cache(self._load_config)
        self.get_model = cache(self._load_model)
        self._get_estimator = cache(baselines.prepare)

    def get_case_config(self, prior: str) -> CaseConfig:
        return CaseConfig.from_config(self.get_config(prior))

    def make_sampler_method(
        self, model: Model, sampler: str, member_count: int = 1, guidance: Guidance | None = None
    ) -> Method:
        return make_engine_method(model, self.profile.backend, member_count, sampler, guidance)

    def make_engine_methods(
        self, model: Model, member_count: int | None = None
    ) -> dict[str, Method]:
        """Return one sample of the paper's sampler and an ensemble of the default one, by label."""
        member_count = member_count or self.profile.member_count
        return {
            PAPER_SAMPLER_LABEL: self.make_sampler_method(model, "ldps"),
            DEFAULT_SAMPLER_LABEL: self.make_sampler_method(model, "rto", member_count),
        }

    def make_baseline_method(self, name: str, prior: str, member_count: int = 1) -> Method:
        """Return the baseline `name`, trained and tuned on `prior` if it is not cached."""
        estimator = self._get_estimator(
            name, self._get_model_file(prior), self.profile.size, self.directory / "baselines"
        )

        def sample_fields(case: Case) -> Array:
            return estimator(case.wells, member_count, case.index)

        # The baselines use a GPU whenever one is available.
        device_name = torch.cuda.get_device_name() if torch.cuda.is_available() else "cpu"
        return Method(name, (estimator.digest, member_count), sample_fields, lambda: device_name)

    def get_scores(
        self, method: Method, prior: str, setting: Setting, case_count: int | None = None
    ) -> list[Score]:
        """Score `method` on `case_count` cases of `prior`, by default the profile's count."""
        case_count = case_count or self.profile.case_count
        return self.evaluator.score_method(method, self.get_case_config(prior), setting, case_count)

    def get_errors(
        self, method: Method, prior: str, setting: Setting, case_count: int | None = None
    ) -> list[float]:
        return [score.error for score in self.get_scores(method, prior, setting, case_count)]

    def get_example_fields(
        self, methods: dict[str, Method], prior: str, setting: Setting
    ) -> dict[str, Array]:
        """Return the truth of the first case of `prior`, and its estimate by each of `methods`."""
        truth = draw_case(self.get_case_config(prior), self.evaluator.split, 0, setting).truth
        fields = {"Truth": truth}
        for label, method in methods.items():
            [score] = self.get_scores(method, prior, setting, 1)
            fields[label] = (
                np.frombuffer(score.mean_field, "<f2").reshape(truth.shape).astype(float)
            )
        return fields

    def _load_config(self, prior: str) -> Config:
        config = load_shipped_config(f"darcy-{prior}")
        return models.scale_to_paper_size(config) if self.profile.size == "paper" else config

    def _load_model(self, prior: str) -> Model:
        return Model.load(self._get_model_file(prior))

    def _get_model_file(self, prior: str) -> Path:
        if self.profile.size == "compact":
            return resolve_model_path(f"darcy-{prior}")
        return models.ensure_model_file(self.get_config(prior), self.workspace)
