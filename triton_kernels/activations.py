"""The activations, and their derivatives in terms of their outputs. All of them keep NaN."""

import triton
import triton.language as tl


@triton.jit
def activate(x: tl.tensor, ACTIVATION: tl.constexpr) -> tl.tensor:
    if ACTIVATION == "tanh":
        # Triton has no tanh, and its interpreter no libdevice. (1 - e) / (1 + e) cancels near 0,
        # so below 1/2 this takes the [7/6] Pade approximant, which is exact there in float64.
        size = tl.abs(x)
        e = tl.exp(-2 * size)
        s = x * x
        above = tl.where(x < 0, e - 1, 1 - e)
        top = tl.where(size < 0.5, x * (135135 + s * (17325 + s * (378 + s))), above)
        bottom = tl.where(size < 0.5, 135135 + s * (62370 + s * (3150 + s * 28)), 1 + e)
        x = top / bottom
    elif ACTIVATION == "relu":
        x = tl.where(x < 0, 0, x)  # tl.maximum would drop NaN.
    return x


@triton.jit
def back_through(grad: tl.tensor, out: tl.tensor, ACTIVATION: tl.constexpr) -> tl.tensor:
    if ACTIVATION == "tanh":
        grad *= 1 - out * out
    elif ACTIVATION == "relu":
        grad = tl.where(out <= 0, 0, grad)
    return grad
