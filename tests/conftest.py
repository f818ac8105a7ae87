import os
import sys
from importlib import import_module, util
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # no test may contact a host

DATA = Path(os.environ.get("DATA") or Path(__file__).parents[1] / "data").expanduser().resolve()

# Another build of the text engine to test, such as a sanitised one.
if _path := os.environ.get("HMLGSN_TEST_TEXT_MODULE"):
    _spec = util.spec_from_file_location("hmlgsn_fast._text", _path)
    sys.modules[_spec.name] = util.module_from_spec(_spec)
    _spec.loader.exec_module(sys.modules[_spec.name])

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


@pytest.fixture
def cpu_target(target):
    if target.backend != "cpu":
        pytest.skip("tests the C++ kernels")
    return target


@pytest.fixture(params=[2, 3])
def threads(request):
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="session")
def public_data():
    """`public_data("sick", "stsb")` is the folder that holds those sets, or skips the test."""

    def holding(*names):
        if missing := [name for name in names if not (DATA / name).is_dir()]:
            pytest.skip(f"needs {' and '.join(missing)} in {DATA}; run `make data`")
        return DATA

    return holding
