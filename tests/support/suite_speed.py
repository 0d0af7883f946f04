"""A pytest plugin that shortens the suite's run time, and changes no test."""

import functools
import gc
import os
import tempfile

import pytest
from torch.onnx._internal.exporter._registration import ONNXRegistry

# The files and directories that take longest, in descending order. `make test` hands out files in
# collection order, and a long one that starts late leaves the other workers idle.
LONGEST_TEST_PATHS = (
    "tests/cuda/test_emulated.py",
    "tests/native/",
    "tests/compiler/test_parity.py",
    "tests/docs/test_examples.py",
    "tests/training/",
    "tests/samplers/",
    "tests/simulators/",
    "tests/inference/",
    "tests/backends/",
)
GC_ALLOCATION_THRESHOLD = 50_000  # at the default of 2,000, collections take a tenth of the time


def pytest_configure(config):
    gc.set_threshold(GC_ALLOCATION_THRESHOLD)
    # torch.onnx.export rebuilds this table on every call, which is most of a small export's time.
    # It modifies the table only for `custom_translation_table`, which the project does not use.
    patch = pytest.MonkeyPatch()
    build_registry = functools.cache(ONNXRegistry.from_torchlib)
    patch.setattr(ONNXRegistry, "from_torchlib", staticmethod(build_registry))
    config.add_cleanup(patch.undo)
    # The workers and the emulator's process inherit the variable, and so export each case once.
    if "LDPS_TEST_EXPORT_CACHE" not in os.environ:
        directory = tempfile.TemporaryDirectory(prefix="ldps-exports-")
        patch.setenv("LDPS_TEST_EXPORT_CACHE", directory.name)
        config.add_cleanup(directory.cleanup)


def get_schedule_rank(item):
    ranks = (rank for rank, path in enumerate(LONGEST_TEST_PATHS) if item.nodeid.startswith(path))
    return next(ranks, len(LONGEST_TEST_PATHS))


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    items.sort(key=get_schedule_rank)


def pytest_collection_finish():
    gc.freeze()  # later collections skip the imported libraries' objects
