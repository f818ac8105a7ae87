"""When the CUDA module is built, and for which GPUs."""

import pytest

from build_tools import cuda


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    monkeypatch.setattr("sys.platform", "linux")
    for name in ("HMLGSN_CUDA", "TORCH_CUDA_ARCH_LIST"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    ("listed", "codes"),
    [
        ("8.6;9.0a", ["sm_86", "sm_90"]),
        ("12.0+PTX 8.0", ["compute_80", "sm_120", "sm_80"]),
        ("Ampere+Tegra;Hopper", ["compute_80", "sm_87", "sm_90"]),
    ],
)
def test_architectures(monkeypatch, listed, codes):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", listed)
    assert cuda.architectures() == codes


@pytest.mark.parametrize(
    ("script", "newer"),
    [
        ("echo sm_80 sm_90", []),
        ("exit 1", []),
        ("echo sm_90 sm_100 sm_103 sm_120", ["sm_100", "sm_120"]),
    ],
)
def test_blackwell_is_built_where_nvcc_has_it(monkeypatch, tmp_path, script, newer):
    program = tmp_path / "nvcc"
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    monkeypatch.setattr(cuda, "tool", lambda: str(program))
    assert set(cuda.architectures()) == {"compute_80", "sm_80", "sm_89", "sm_90", *newer}


def test_a_list_of_old_gpus_warns_and_builds_nothing(monkeypatch):
    monkeypatch.setattr(cuda, "tool", lambda: "nvcc")
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "7.5+PTX Volta")
    with pytest.warns(UserWarning, match="from 8.0 on"):
        assert not cuda.wanted()


@pytest.mark.parametrize(
    ("switch", "nvcc", "wanted"),
    [("", "nvcc", True), ("", None, False), ("0", "nvcc", False), ("1", "nvcc", True)],
)
def test_built_where_nvcc_is_unless_switched_off(monkeypatch, switch, nvcc, wanted):
    monkeypatch.setattr(cuda, "tool", lambda: nvcc)
    monkeypatch.setenv("HMLGSN_CUDA", switch)
    assert cuda.wanted() == wanted


@pytest.mark.parametrize(("switch", "error"), [("1", OSError), ("no", ValueError)])
def test_a_switch_that_cannot_be_obeyed_is_an_error(monkeypatch, switch, error):
    monkeypatch.setattr(cuda, "tool", lambda: None)
    monkeypatch.setenv("HMLGSN_CUDA", switch)
    with pytest.raises(error, match="HMLGSN_CUDA"):
        cuda.wanted()


def test_cuda_home_comes_before_the_path(monkeypatch, tmp_path):
    program = tmp_path / "bin" / "nvcc"
    program.parent.mkdir()
    program.touch(mode=0o755)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    assert cuda.tool() == str(program)
