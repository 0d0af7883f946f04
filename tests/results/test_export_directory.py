"""An export directory holds exactly one ensemble, and keeps the files that no export wrote."""

import errno
import itertools
import json
import os
import signal
import sys

import numpy as np
import pytest

from ldps_engine import InputError, ResultWarning
from ldps_engine.model.grids import Grid
from ldps_engine.results import directory_update
from ldps_engine.results.directory_update import INCOMPLETE_NAME
from ldps_engine.results.export_directory import INDEX_NAME
from support.model_factories import make_posterior

GRID = Grid(3, 2, 1, 1)
USER_FILES = {
    "notes.txt": b"user data",
    "k_0099_layer1.txt": b"1.5 2.5 3.5\n1.0 2.0 3.0\n",
    "permx_0099.grdecl": b"PERMX\n6*100 /\n",
    "runs/k_0000_layer1.txt": b"1.0000000e+00\n",
}


def make_ensemble(count, value):
    return make_posterior(GRID, count, samples=np.full((count, 2, 3), value, np.float32))


def read_tree(directory):
    paths = (path for path in directory.rglob("*") if path.is_file() and path.name != INDEX_NAME)
    return {str(path.relative_to(directory)): path.read_bytes() for path in paths}


def write_user_files(directory):
    for name, content in USER_FILES.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)


def get_expected_tree(count, value):
    text = (" ".join([f"{np.exp(value):.7e}"] * 3) + "\n").encode() * 2
    return USER_FILES | {f"k_{i:04}_layer1.txt": text for i in range(count)}


def export_until_killed(post, directory, operation_index):
    """Export in a child that gets SIGKILL before that file operation. False if it finished."""
    process_id = os.fork()
    if process_id == 0:
        counter = itertools.count()

        def count_operation(event, arguments):
            is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
            is_change = event in ("os.rename", "os.remove", "os.link", "os.mkdir", "os.rmdir")
            if (is_write or is_change) and next(counter) == operation_index:
                os.kill(os.getpid(), signal.SIGKILL)

        try:
            sys.addaudithook(count_operation)
            post.export(directory, "modflow")
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return status != 0


def disable_exchange(monkeypatch):
    def raise_unsupported(*paths):
        raise OSError(errno.EINVAL, "not supported")

    monkeypatch.setattr(directory_update, "exchange_paths", raise_unsupported)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("is_atomic", [True, False])
def test_a_kill_at_any_operation_leaves_one_ensemble(tmp_path, monkeypatch, is_atomic):
    if not is_atomic:
        disable_exchange(monkeypatch)
    old_tree, new_tree = get_expected_tree(3, 1), get_expected_tree(2, 2)
    old, new, last = make_ensemble(3, 1), make_ensemble(2, 2), make_ensemble(1, 3)
    outcomes = set()
    for operation_index in itertools.count():
        directory = tmp_path / str(operation_index) / "k"
        write_user_files(directory)
        old.export(directory, "modflow")
        if not export_until_killed(new, directory, operation_index):
            break
        tree = read_tree(directory)
        if tree.pop(INCOMPLETE_NAME, None) is None:
            outcomes.add([old_tree, new_tree].index(tree))
        else:
            assert not is_atomic and USER_FILES.items() <= tree.items()
            assert tree.items() <= old_tree.items() or tree.items() <= new_tree.items()
        last.export(directory, "modflow")
        assert read_tree(directory) == get_expected_tree(1, 3)
        assert os.listdir(directory.parent) == ["k"]
    assert outcomes == {0, 1} and read_tree(directory) == new_tree


@pytest.mark.parametrize("format", ["modflow", "grdecl"])
def test_files_exported_without_an_index_are_recognised(tmp_path, format):
    make_ensemble(4, 1).export(tmp_path, format)
    (tmp_path / INDEX_NAME).unlink()  # as version 0.1.0 left it
    write_user_files(tmp_path)
    make_ensemble(2, 2).export(tmp_path, "modflow")
    assert read_tree(tmp_path) == get_expected_tree(2, 2)


def test_a_copy_of_an_exported_file_belongs_to_the_user(tmp_path):
    [path] = make_ensemble(1, 1).export(tmp_path, "modflow")
    copy = tmp_path / "k_0007_layer1.txt"
    copy.write_bytes(content := path.read_bytes())
    make_ensemble(2, 2).export(tmp_path, "modflow")
    assert copy.read_bytes() == content


def test_other_exports_stay_only_while_the_ensemble_is_the_same(tmp_path):
    post = make_ensemble(1, 1)
    for keyword in ("PERMX", "PERMY"):
        post.export(tmp_path, "grdecl", keyword=keyword)
    assert read_tree(tmp_path).keys() == {"permx_0000.grdecl", "permy_0000.grdecl"}
    make_ensemble(1, 2).export(tmp_path, "grdecl")
    assert read_tree(tmp_path).keys() == {"permx_0000.grdecl"}


@pytest.mark.parametrize(
    ("old_count", "name", "cause"),
    [(1, "k_0001_layer1.txt", "did not write it"), (3, "k_0002_layer1.txt", "was modified")],
)
def test_a_users_content_is_replaced_only_with_overwrite(tmp_path, old_count, name, cause):
    write_user_files(tmp_path)
    make_ensemble(old_count, 1).export(tmp_path, "modflow")
    (tmp_path / name).write_text("edited")
    before = read_tree(tmp_path)
    with pytest.raises(InputError, match=f"{name}.*{cause}.*--overwrite"):
        make_ensemble(2, 2).export(tmp_path, "modflow")
    assert read_tree(tmp_path) == before
    make_ensemble(2, 2).export(tmp_path, "modflow", overwrite=True)
    assert read_tree(tmp_path) == get_expected_tree(2, 2)


def test_the_working_directory_and_links_in_it_stay_valid(tmp_path, monkeypatch):
    directory = tmp_path / "k"
    write_user_files(directory)
    (directory / "link").symlink_to("runs")
    monkeypatch.chdir(directory)
    inode = directory.stat().st_ino
    for count in (3, 1):
        make_ensemble(count, count).export(".", "modflow")
    assert directory.stat().st_ino == inode and os.readlink("link") == "runs"
    assert read_tree(directory) == get_expected_tree(1, 1) and os.listdir(tmp_path) == ["k"]


def test_a_file_created_during_the_exchange_stays(tmp_path, monkeypatch):
    exchange_paths, counter = directory_update.exchange_paths, itertools.count()

    def exchange_and_write(*paths):
        exchange_paths(*paths)
        (tmp_path / f"log{next(counter)}").write_text("concurrent")

    monkeypatch.setattr(directory_update, "exchange_paths", exchange_and_write)
    make_ensemble(1, 1).export(tmp_path, "modflow")
    assert read_tree(tmp_path).keys() == {"log0", "log1", "k_0000_layer1.txt"}


def test_the_index_records_warnings_and_reaches_no_other_directory(tmp_path):
    (tmp_path / "outside.txt").write_text("user data")
    warning = ResultWarning("outlier", "well A is an outlier", (0,))
    make_posterior(GRID, warnings=(warning,)).export(tmp_path / "k", "modflow")
    index = json.loads((tmp_path / "k" / INDEX_NAME).read_text())
    assert index["warnings"] == [{"code": "outlier", "message": warning.message, "rows": [0]}]
    index["files"]["../outside.txt"] = []
    (tmp_path / "k" / INDEX_NAME).write_text(json.dumps(index))
    make_ensemble(1, 1).export(tmp_path / "k", "modflow", overwrite=True)
    assert (tmp_path / "outside.txt").read_text() == "user data"


def test_single_file_exports_are_removed_with_their_ensemble(tmp_path, caplog):
    old = make_ensemble(3, 1)
    old.export(tmp_path, "modflow")
    old.export(tmp_path / "start.csv", "pest")
    old.export(tmp_path / "all.tif", "geotiff")
    old.export(tmp_path, "modflow")
    assert len(read_tree(tmp_path)) == 5 and not caplog.messages
    make_ensemble(1, 2).export(tmp_path, "modflow")
    assert read_tree(tmp_path).keys() == {"k_0000_layer1.txt"}
    assert caplog.messages == [f"Removed 4 files of an earlier ensemble from {tmp_path}"]


def test_a_single_file_beside_another_ensemble_is_reported_and_kept(tmp_path, caplog):
    make_ensemble(2, 1).export(tmp_path, "modflow")
    new = make_ensemble(1, 2)
    new.export(tmp_path / "start.csv", "pest")
    assert "also holds 2 files of another ensemble" in caplog.text
    new.export(tmp_path, "modflow")
    assert read_tree(tmp_path).keys() == {"k_0000_layer1.txt", "start.csv"}


def test_a_single_file_that_predates_the_index_is_reported(tmp_path, caplog):
    make_ensemble(2, 1).export(tmp_path / "start.csv", "pest")
    make_ensemble(1, 2).export(tmp_path, "modflow")
    assert "also holds start.csv" in caplog.text and (tmp_path / "start.csv").exists()
