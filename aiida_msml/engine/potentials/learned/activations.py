"""Activation functions with their first two derivatives, on the CPU."""

import math

import numpy as np

from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.lanes import LANES, Lanes, exp, kernel, load, part, store, where_below
from aiida_msml.engine.records.model import CELU_ALPHA, SOFTPLUS_LEAK

GELU_LINEAR = math.sqrt(8 / math.pi)
GELU_CUBIC = 0.044715 * GELU_LINEAR
# Beyond this, `exp` is clamped, and powers of z would blow its remainder up into false derivatives.
GELU_SATURATED = 8.0
ACTIVATIONS = ("celu", "gelu", "leaky-softplus")
CELU, LEAKY_SOFTPLUS = ACTIVATIONS.index("celu"), ACTIVATIONS.index("leaky-softplus")


@part
def _leaky_softplus(z: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """ln(1 + e^z) = max(z, 0) + ln(1 + t) with t = e^-|z|, and ln(1 + t) = 2 artanh(s) with s = t / (2 + t)."""
    t = exp(where_below(z, 0, z, 0 - z))
    s = t / (2 + t)
    q = s * s
    series = 1 + q * (1 / 3 + q * (1 / 5 + q * (1 / 7 + q * (1 / 9 + q * (1 / 11 + q * (1 / 13))))))
    softplus = where_below(z, 0, 0, z) + 2 * s * series
    gate = where_below(z, 0, t, 1) / (1 + t)
    kept = 1 - SOFTPLUS_LEAK
    return kept * softplus + SOFTPLUS_LEAK * z, kept * gate + SOFTPLUS_LEAK, kept * gate * (1 - gate)


@part
def activate_lanes(activation: int, z: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """Value, slope and curvature. What a caller leaves unused is compiled away."""
    if activation == CELU:
        slope = exp(where_below(z, 0, z * (1 / CELU_ALPHA), 0))
        value = where_below(z, 0, CELU_ALPHA * slope - CELU_ALPHA, z)
        return value, slope, where_below(z, 0, slope * (1 / CELU_ALPHA), 0)
    if activation == LEAKY_SOFTPLUS:
        return _leaky_softplus(z)
    # GELU = z sigmoid(u), with u cubic in z.
    square = where_below(z * z, GELU_SATURATED**2, z * z, GELU_SATURATED**2)
    gate = 1 / (1 + exp(z * (-GELU_LINEAR - GELU_CUBIC * square)))
    rate = GELU_LINEAR + 3 * GELU_CUBIC * square
    opening = gate * (1 - gate)
    curvature = opening * (2 * rate + 6 * GELU_CUBIC * square + z * (1 - 2 * gate) * rate * rate)
    return z * gate, gate + z * opening * rate, curvature


@kernel
def _activate(activation: int, z: Floats, out: Floats) -> None:
    for start in range(0, len(z), LANES):
        value, slope, curvature = activate_lanes(activation, load(z, start))
        store(out, (0, start), value)
        store(out, (1, start), slope)
        store(out, (2, start), curvature)


def activate(name: str, z: Floats) -> tuple[Floats, Floats, Floats]:
    """Value, slope and curvature of a float32 array."""
    flat = z.ravel()
    if spare := -z.size % LANES:
        flat = np.concatenate([flat, np.zeros(spare, np.float32)])
    out = np.empty((3, len(flat)), np.float32)
    _activate(ACTIVATIONS.index(name), flat, out)
    value, slope, curvature = (row[: z.size].reshape(z.shape) for row in out)
    return value, slope, curvature
