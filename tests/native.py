"""The CPU kernels, where a test can watch or spoil them."""

from types import SimpleNamespace

from hmlgsn_fast.ops.backends import cpu


def native_copy(monkeypatch):
    """Every route calls its kernels through the result, whose attributes can be set."""
    native = cpu.native()
    names = [name for name in dir(native) if not name.startswith("_")]
    monkeypatch.setattr(cpu, "_chosen", SimpleNamespace(**{n: getattr(native, n) for n in names}))
    return cpu.native()
