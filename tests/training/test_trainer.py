"""The training loop: resumption, early stopping, the optimisers and the schedule."""

import itertools
import subprocess
import sys

import pytest
import torch
from torch import nn

from ldps_engine.errors import InputError
from ldps_export.config import TrainingSection
from ldps_export.core.workspace import load_state
from ldps_export.training.trainer import compute_learning_rate, fit_network

# A regression whose inputs are correlated, with variances that span four decades.
ROTATION = torch.linalg.qr(torch.randn(8, 8, generator=torch.Generator().manual_seed(0)))[0]
MIXING = torch.logspace(0, -2, 8)[:, None] * ROTATION


def compute_loss(network, generator):
    noise = torch.randn(32, 8, generator=generator).to(network.weight)
    return (network(noise @ MIXING.to(noise)) - 0.02 * noise[:, -3:]).square().mean()


def compute_validation_loss(network):
    return compute_loss(network, torch.Generator().manual_seed(1))


def train_regression(
    checkpoint_path, settings, training_loss=compute_loss, validation_loss=compute_validation_loss
):
    torch.manual_seed(0)
    network = nn.Linear(8, 3)
    fit_network("surrogate", network, training_loss, validation_loss, settings, 0, checkpoint_path)
    return network


@pytest.mark.parametrize("optimizer", ["soap", "adam"])
@pytest.mark.parametrize("average", [0.0, 0.9])
def test_resumed_run_matches_uninterrupted_run(tmp_path, optimizer, average):
    settings = TrainingSection(steps=60, validate_every=10, optimizer=optimizer, average=average)
    call_counter = itertools.count(1)

    def compute_loss_or_interrupt(*arguments):
        if next(call_counter) == 35:
            raise KeyboardInterrupt
        return compute_loss(*arguments)

    with pytest.raises(KeyboardInterrupt):
        train_regression(tmp_path / "checkpoint", settings, compute_loss_or_interrupt)
    resumed = train_regression(tmp_path / "checkpoint", settings, compute_loss_or_interrupt)
    assert (
        next(call_counter) - 1 == 35 + 30
    )  # the second run resumes from the checkpoint at step 30
    uninterrupted = train_regression(tmp_path / "other_checkpoint", settings)
    torch.testing.assert_close(resumed.state_dict(), uninterrupted.state_dict(), rtol=0, atol=0)


def test_early_stopping_restores_best_weights(tmp_path):
    validation_losses, weight_history = iter([5.0, 3.0, 4.0, 2.0, 2.5, 2.0, 1.0]), []

    def get_scripted_loss(network):
        weight_history.append(network.weight.cpu().clone())
        return torch.tensor(next(validation_losses))

    network = train_regression(
        tmp_path / "checkpoint",
        TrainingSection(validate_every=2, patience=2),
        validation_loss=get_scripted_loss,
    )
    assert len(weight_history) == 6
    assert torch.equal(network.weight, weight_history[3])


def test_non_finite_loss_error_names_its_step(tmp_path):
    factors = iter([1.0, 1.0, torch.nan])
    with pytest.raises(InputError, match="surrogate's loss is not finite at step 3"):
        train_regression(
            tmp_path / "checkpoint",
            TrainingSection(),
            lambda *arguments: compute_loss(*arguments) * next(factors),
        )
    assert load_state(tmp_path / "checkpoint")["network"]["weight"].isfinite().all()


def test_corrupt_checkpoint_error_names_its_file(tmp_path):
    train_regression(tmp_path / "checkpoint", TrainingSection(steps=1))
    (tmp_path / "checkpoint").write_bytes((tmp_path / "checkpoint").read_bytes()[:500])
    with pytest.raises(InputError, match="checkpoint: delete it"):
        train_regression(tmp_path / "checkpoint", TrainingSection(steps=1))


def test_soap_outperforms_adam_on_ill_conditioned_regression(tmp_path):
    soap_loss, adam_loss = (
        compute_validation_loss(
            train_regression(
                tmp_path / name, TrainingSection(steps=400, learning_rate=0.03, optimizer=name)
            )
        )
        for name in ("soap", "adam")
    )
    assert soap_loss < adam_loss / 10


def test_learning_rate_has_warmup_and_cosine_decay():
    settings = TrainingSection(steps=1000, learning_rate=2.0)
    rates = [compute_learning_rate(settings, step) for step in (1, 20, 251, 501, 1000)]
    assert rates == pytest.approx([0.1, 2, 1 + 0.5**0.5, 1, 0], abs=0.002)


@pytest.mark.skipif(sys.platform != "linux", reason="only there does PyTorch use GNU OpenMP")
def test_import_limits_openmp_spin_count():
    environment = {"OMP_DISPLAY_ENV": "VERBOSE"}
    command = [sys.executable, "-c", "import ldps_export.training.trainer"]
    process = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert "GOMP_SPINCOUNT = '2000'" in process.stderr
