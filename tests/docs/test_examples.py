"""Runs and checks the manual's examples. docs/how-to/contribute.md lists the directives."""

import ast
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from importlib.util import find_spec
from pathlib import Path

import pytest
from manual import PAGES, ROOT, get_page_name, read_code_blocks
from typer.main import get_command

from ldps_engine.cli import app

BLOCKS = [block for page in PAGES for block in read_code_blocks(page)]
TIMEOUT_SECONDS = 3600


def parametrize_blocks(language):
    blocks = [block for block in BLOCKS if block.language == language]
    return pytest.mark.parametrize("block", blocks, ids=[block.location for block in blocks])


def list_page_runs():
    """One run for each page with examples, and an exhaustive one if some of them are slow."""
    for page in PAGES:
        name = get_page_name(page)
        blocks = [
            block
            for block in read_code_blocks(page)
            if block.language in ("python", "sh") and block.directive != "not run"
        ]
        fast_blocks = [block for block in blocks if block.directive != "slow"]
        if fast_blocks:
            yield pytest.param(fast_blocks, id=name)
        if fast_blocks != blocks:
            yield pytest.param(blocks, id=f"{name}-slow", marks=pytest.mark.exhaustive)


def run_shell_block(block, directory_file):
    """Run `block` in bash, then change to the working directory that it ended in."""
    script = f"set -euo pipefail\n{block.source}pwd > {shlex.quote(str(directory_file))}"
    process = subprocess.run(
        ["bash", "-c", script], capture_output=True, text=True, timeout=TIMEOUT_SECONDS
    )
    assert process.returncode == 0, f"{block.location}\n{process.stdout}{process.stderr}"
    os.chdir(directory_file.read_text().rstrip("\n"))


def check_ldps_arguments(arguments):
    name, *arguments = arguments
    parameters = get_command(app).commands[name].params
    valid_options = {
        option for parameter in parameters for option in parameter.opts + parameter.secondary_opts
    }
    options = {argument for argument in arguments if argument.startswith("-")}
    assert options <= valid_options
    for parameter in parameters:
        if parameter.required and parameter.param_type_name == "option":
            assert options & set(parameter.opts), f"ldps {name} requires {parameter.opts[0]}"


@pytest.mark.parametrize("blocks", list(list_page_runs()))
def test_page_examples_run(blocks, tmp_path, monkeypatch):
    for name in ("configs", "examples"):
        shutil.copytree(ROOT / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    namespace = {"__name__": "example"}
    for block in blocks:
        if block.directive == "requires" and not shutil.which(block.argument):
            pytest.skip(f"{block.location} requires {block.argument}")
        if block.language == "sh":
            run_shell_block(block, tmp_path / "working-directory.txt")
        else:
            exec(compile(block.source, block.location, "exec"), namespace)


def test_blocks_have_a_language_and_a_valid_directive():
    for block in BLOCKS:
        assert block.language in ("c", "csv", "fortran", "python", "sh", "text", "toml"), block
        assert block.directive in (None, "not run", "requires", "slow"), block


@parametrize_blocks("python")
def test_python_imports_resolve(block):
    statements = ast.parse(block.source).body
    imports = [node for node in statements if isinstance(node, ast.Import | ast.ImportFrom)]
    exec(compile(ast.Module(imports, type_ignores=[]), block.location, "exec"), {})


@parametrize_blocks("sh")
def test_shell_commands_exist(block):
    make_targets = re.findall(r"^(\w+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    for line in block.source.replace("\\\n", " ").splitlines():
        match shlex.split(line, comments=True):
            case ["ldps", *arguments]:
                check_ldps_arguments(arguments)
            case ["python", "-m", module, *_]:
                assert find_spec(module), module
            case ["make", target, *_]:
                assert target in make_targets


@parametrize_blocks("toml")
def test_toml_parses(block):
    tomllib.loads(block.source)
