"""Whether a model's errors on the frames of its own trajectories are small enough."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aiida_msml.engine.analysis.accuracy import Pair, errors, margin_of_mean
from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.records.frames import TRUST_HOP, Frames
from aiida_msml.engine.settings.learning import TrustSettings

HOP_BIAS = "hop probability bias"
LEAST_GAP = 1e-6  # eV


def hop_probability_errors(hops: NDArray[np.void], reference: Sequence[Frames]) -> Floats:
    """How much likelier each labelled hop was on the model than it would be with the true gap.

    For a passage at a given speed, the logarithm of the Landau-Zener probability goes with the square of the least gap.
    """
    by_place = {(hop["trajectory"], hop["step"]): hop for hop in hops}
    found = []
    for block in reference:
        for origin, energies in zip(block.origins, block.energies, strict=True):
            hop = by_place.get((origin["trajectory"], origin["step"]))
            if hop is not None and origin["reason"] == TRUST_HOP.encode():
                ratio = (energies[hop["source"]] - energies[hop["target"]]) / max(hop["gap"], LEAST_GAP)
                found.append(hop["probability"] - hop["probability"] ** ratio**2)
    return np.array(found)


def misshapes_crossings(verdict: dict[str, Any]) -> bool:
    """Such as a cone in place of an avoided crossing. No small step of training turns one into the other."""
    return any(check["name"] == HOP_BIAS and abs(check["value"]) > check["bound"] for check in verdict["checks"])


def has_false_cone(verdicts: Sequence[dict[str, Any]]) -> bool:
    """Whether the latest bias that was surely over its bound, and not by a few stray hops, was one of too many hops."""
    biases = [check for verdict in verdicts for check in verdict["checks"] if check["name"] == HOP_BIAS]
    sure = [check["value"] for check in biases if 2 * abs(check["value"]) - check["limit"] > check["bound"]]
    return bool(sure) and sure[-1] > 0


def judge_trust(
    pairs: Sequence[Pair], hop_errors: Floats, failed_share: float, broken_share: float, bounds: TrustSettings
) -> dict[str, Any]:
    """Each error's upper limit must be within its bound, so that a lucky draw does not pass."""
    overall = errors(pairs)
    hop_rows = [truth.origins["reason"] == TRUST_HOP.encode() for truth, _ in pairs]
    at_hops = errors((truth[rows], guess[rows]) for (truth, guess), rows in zip(pairs, hop_rows, strict=True))
    bias = float(hop_errors.mean()) if len(hop_errors) else None
    tests = [
        ("energy MAE", overall["mae"]["energy"], overall["mae_limit"]["energy"], bounds.energy_mae),
        ("gap MAE", overall["mae"]["gap"], overall["mae_limit"]["gap"], bounds.gap_mae),
        ("gap MAE at hops", at_hops["mae"]["gap"], at_hops["mae_limit"]["gap"], bounds.hop_gap_mae),
        (HOP_BIAS, bias, abs(bias or 0) + margin_of_mean(hop_errors), bounds.hop_probability_bias),
        ("share of failed labels", failed_share, failed_share, bounds.max_failed),
        ("share of broken trajectories", broken_share, broken_share, bounds.max_failed),
    ]
    checks = [
        {"name": name, "value": value, "limit": limit, "bound": bound, "passed": limit <= bound}
        for name, value, limit, bound in tests
        if value is not None
    ]
    passed = overall["frames"] > 0 and all(check["passed"] for check in checks)
    return {**overall, "hop_frames": at_hops["frames"], "checks": checks, "passed": passed}
