import pytest

from ldps_engine import Engine
from support.joint_problem import PARAMETERS, JointProblem


@pytest.fixture(scope="package")
def problem():
    return JointProblem(parameters=PARAMETERS[:1])


@pytest.fixture(scope="package")
def engine(problem):
    return Engine(problem.model, backend="cpu", threads=1)


@pytest.fixture(scope="package")
def post(problem, engine):
    return engine.invert(problem.make_case(sigma=1.0)[0], 24)
