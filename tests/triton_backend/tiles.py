"""The kernels that have a table of tiles. Importing this skips a test module without Triton."""

from importlib import import_module

import pytest

pytest.importorskip("triton")
kernels = import_module("hmlgsn_fast.triton_kernels")

PRODUCTS = {
    "_forward": kernels.forward.forward,
    "_grad_x": kernels.grad_x.grad_x,
    "_partial_sums": kernels.grad_weights.partial_sums,
}
_TABLES = {product: product.tiles for product in PRODUCTS.values()}
TILES = sorted({(row, i) for t in _TABLES.values() for row in t for i in range(len(t[row]))})


def use_tile(monkeypatch, row, i):
    """Leaves each product only that tile, or an earlier one where its row is shorter."""
    for product, table in _TABLES.items():
        only = table[row][i % len(table[row])]
        monkeypatch.setattr(product, "tiles", {name: [only] for name in table})
