"""Evaluation of large sets in chunks, which bounds the memory of the activations."""

from collections.abc import Callable

import torch
from torch import Tensor

from .trainer import get_device

CHUNK_SIZE = 50  # cases evaluated at once


@torch.no_grad()
def apply_in_chunks(network: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    """Return `network(inputs)`, without gradients."""
    return torch.cat([network(chunk) for chunk in inputs.split(CHUNK_SIZE)])


def compute_chunked_mean(compute_batch_mean: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """Return `compute_batch_mean(*tensors)`, evaluated in chunks on the training device."""
    batches = zip(*(tensor.split(CHUNK_SIZE) for tensor in tensors), strict=True)
    sums = [
        compute_batch_mean(*(chunk.to(get_device()) for chunk in batch)) * len(batch[0])
        for batch in batches
    ]
    return torch.stack(sums).sum() / len(tensors[0])
