from importlib import import_module
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

SHARED = Path(__file__).resolve().parents[2] / "shared"

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--targets", default="cpu", help="modules of tests/targets for the kernel suite to run on"
    )


def pytest_generate_tests(metafunc):
    if "target" in metafunc.fixturenames:
        names = metafunc.config.getoption("targets").split(",")
        targets = [t for name in names for t in import_module(f"tests.targets.{name}").targets()]
        metafunc.parametrize("target", targets, ids=[t.name for t in targets], indirect=True)


@pytest.fixture
def target(request):
    if request.param.skip:
        pytest.skip(request.param.skip)
    with request.param.activate():
        yield request.param


@pytest.fixture(scope="session")
def shared():
    if not (SHARED / "data").is_dir():
        pytest.skip("needs the public data sets in ../shared")
    return SHARED
