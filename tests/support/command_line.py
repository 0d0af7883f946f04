"""Runs the `ldps` command in this process, and detects changes to files."""

from pathlib import Path

from typer.testing import CliRunner

from ldps_engine.cli import app


def run_ldps(command_line, exit_code=0):
    """Run `ldps command_line`, assert its `exit_code`, and return Typer's result."""
    result = CliRunner().invoke(app, command_line.split(), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


def capture_error(command_line):
    """Return the one line that `ldps command_line` prints as it fails without changing a file."""
    before = snapshot_files()
    result = run_ldps(command_line, exit_code=1)
    assert result.stdout == "" and snapshot_files() == before
    [message] = result.stderr.splitlines()
    return message


def snapshot_files():
    """Return the bytes of each file under the working directory, and False for directories."""
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}
