"""The `ldps` command as a subprocess."""

import subprocess
import sys


def run_ldps(*arguments: object) -> str:
    """Run `ldps` with `arguments`, and return its standard output."""
    command = sys.executable, "-m", "ldps_engine", *map(str, arguments)
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
