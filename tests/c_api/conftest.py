import pytest
from hosts import run_ldps
from layered_model import build_layered_model


@pytest.fixture(scope="session")
def layered_model_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("layered") / "layered.ldps"
    build_layered_model().save(path)
    return path


@pytest.fixture(scope="session")
def layered_plan(layered_model_path):
    run_ldps("compile", layered_model_path, "-o", path := layered_model_path.with_suffix(".plan"))
    return path


@pytest.fixture(scope="session")
def shipped_plan(tmp_path_factory):
    run_ldps(
        "compile", "darcy-gaussian", "-o", path := tmp_path_factory.mktemp("plan") / "darcy.plan"
    )
    return path
