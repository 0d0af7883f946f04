"""The build's choice of GPU architectures, with mock nvidia-smi and nvcc scripts."""

import os
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

CMAKE_MODULE = Path(__file__).parents[2] / "csrc" / "backends" / "cuda" / "architectures.cmake"
SEARCH_PATH = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])


@pytest.mark.parametrize(
    ("nvidia_smi_output", "expected"),
    [
        ("8.9", "89"),
        ("9.0\n7.5\n12.0\n9.0", "90;120"),
        ("7.5", "80-real;90"),
        ("13.0", "80-real;90"),  # newer than nvcc
        ("No devices were found", "80-real;90"),
    ],
)
def test_the_build_targets_the_visible_gpus(tmp_path, nvidia_smi_output, expected):
    outputs = {"nvidia-smi": nvidia_smi_output, "nvcc": "sm_75\nsm_80\nsm_89\nsm_90\nsm_120"}
    for name, output in outputs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\necho '{output}'\n")
        (tmp_path / name).chmod(0o755)
    script = tmp_path / "select.cmake"
    script.write_text(
        f'include("{CMAKE_MODULE}")\nldps_select_cuda_architectures(result)\nmessage("${{result}}")\n'
    )
    result = subprocess.run(
        [shutil.which("cmake", path=SEARCH_PATH), "-DCMAKE_CUDA_COMPILER=nvcc", "-P", script],
        env=os.environ | {"PATH": f"{tmp_path}{os.pathsep}{SEARCH_PATH}"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert result.stderr.strip() == expected
