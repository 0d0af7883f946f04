"""The network sizes, and the training and tuning budgets, of the baselines."""

from msgspec import Struct

from ldps_export.config import TrainingSection
from ldps_export.networks.presets import CompactSurrogate, PaperSurrogate


class KleMapSize(Struct, frozen=True):
    max_mode_count: int
    tuning_case_count: int  # per setting


class InverseFnoSize(Struct, frozen=True):
    network: CompactSurrogate | PaperSurrogate
    pool_size: int  # downsampling factor from the grid to the network's input
    training: TrainingSection


class CldmSize(Struct, frozen=True):
    encoder_training: TrainingSection
    training: TrainingSection
    statistics_case_count: int = 4096  # cases used to fit the residuals' scales and Gaussian


class FullSpaceSize(Struct, frozen=True):
    patch_size: int  # the UNet takes each patch_size × patch_size block of cells as channels
    widths: tuple[int, ...] | None  # None selects the widths of the model's denoiser
    training: TrainingSection
    tuning_case_count: int  # per setting
    step_count: int = 1000  # diffusion steps per sample


class BaselineSizes(Struct, frozen=True):
    kle_map: KleMapSize
    inverse_fno: InverseFnoSize
    cldm: CldmSize
    full_space: FullSpaceSize


def _make_gpu_training(step_count: int, ema_decay: float = 0.0) -> TrainingSection:
    return TrainingSection(
        step_count, 32, "adam", 0.0005, validate_every=1000, patience=30, average=ema_decay
    )


SIZES = {
    "compact": BaselineSizes(
        KleMapSize(max_mode_count=512, tuning_case_count=6),
        InverseFnoSize(
            CompactSurrogate(patch=2, hidden=48, modes=6),
            pool_size=4,
            training=TrainingSection(6000, learning_rate=0.005, validate_every=500),
        ),
        CldmSize(
            TrainingSection(250, learning_rate=0.002), TrainingSection(1000, 32, average=0.99)
        ),
        FullSpaceSize(
            4, None, TrainingSection(1500, 8, patience=2, average=0.99), tuning_case_count=4
        ),
    ),
    # 5,000 epochs of 4,000 fields, with early stopping after 240 epochs without improvement.
    "paper": BaselineSizes(
        KleMapSize(max_mode_count=4000, tuning_case_count=50),
        InverseFnoSize(PaperSurrogate(), pool_size=1, training=_make_gpu_training(625_000)),
        CldmSize(_make_gpu_training(50_000), _make_gpu_training(625_000, 0.999)),
        FullSpaceSize(
            1, (64, 128, 256, 448), _make_gpu_training(625_000, 0.999), tuning_case_count=16
        ),
    ),
}
