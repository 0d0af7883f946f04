import os

import pytest

from ldps_engine import InputError
from ldps_engine.core.files import check_writable, write_atomically


def test_a_failed_write_keeps_the_old_file_and_leaves_no_temporary_file(tmp_path):
    target = tmp_path / "out"
    target.write_text("old")
    with pytest.raises(KeyboardInterrupt), write_atomically(target) as temporary_file:
        temporary_file.write_text("half")
        raise KeyboardInterrupt
    assert target.read_text() == "old"
    assert list(tmp_path.iterdir()) == [target]


def test_a_write_follows_links_and_keeps_permissions(tmp_path):
    target, link = tmp_path / "out", tmp_path / "link"
    target.touch(0o600)
    link.symlink_to(target)
    with write_atomically(link) as temporary_file:
        temporary_file.write_text("new")
    assert link.is_symlink()
    assert (target.read_text(), target.stat().st_mode & 0o777) == ("new", 0o600)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("", "is a directory"),
        ("new/", "is a directory"),
        ("missing/out", "does not exist"),
        ("pipe", "not a regular file"),
        ("x" * 300, "too long"),
        ("input", "would overwrite"),
        ("alias", "would overwrite"),
        ("planned", "would overwrite"),
    ],
)
def test_unusable_outputs_are_rejected(tmp_path, name, cause):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "input").touch()
    (tmp_path / "alias").hardlink_to(tmp_path / "input")
    with pytest.raises(InputError, match=cause):
        check_writable(f"{tmp_path}/{name}", [tmp_path / "input", tmp_path / "planned"])
