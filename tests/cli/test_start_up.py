"""What a command does before and after its work."""

import gc
import subprocess
import sys

import pytest

from ldps_engine.cli.garbage_collection import FIRST_THRESHOLD, defer_garbage_collection


def test_only_the_first_garbage_collection_is_deferred():
    thresholds, callbacks = gc.get_threshold(), list(gc.callbacks)
    with defer_garbage_collection():
        assert gc.get_threshold()[0] == FIRST_THRESHOLD
        containers = [[] for _ in range(2 * FIRST_THRESHOLD)]
        assert containers and gc.get_threshold() == thresholds
    with defer_garbage_collection():
        pass
    assert (gc.get_threshold(), gc.callbacks) == (thresholds, callbacks)


EXIT_SCRIPT = """
import atexit, gc, sys
from ldps_engine.cli.garbage_collection import defer_garbage_collection

atexit.register(lambda: print(gc.get_freeze_count() > 0))  # runs last
gc.unfreeze()
sys.modules.update(dict.fromkeys(sys.argv[1:], sys))
with defer_garbage_collection():
    cycle = [open("log.txt", "w")]
    cycle.append(cycle)
    cycle[0].write("buffered")
    del cycle
"""


@pytest.mark.parametrize("has_torch", [False, True])
def test_exit_skips_collection_without_pytorch_and_flushes_files(tmp_path, has_torch):
    command = [sys.executable, "-c", EXIT_SCRIPT, *["torch"] * has_torch]
    output = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert output.strip() == str(not has_torch)
    assert (tmp_path / "log.txt").read_text() == "buffered"
