"""How far predictions are from reference labels."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.phases import aligned, pairs_among
from aiida_msml.engine.records.frames import EXTRAS, Frames

ONE_SIDED_95 = 1.645

Pair = tuple[Frames, Frames]


def match(reference: Iterable[Frames], predicted: Sequence[Frames]) -> Iterator[Pair]:
    """The frames that both datasets hold, row by row, cut to the states that both have."""
    predicted_rows = [{key: row for row, key in enumerate(block.keys().tolist())} for block in predicted]
    for truth in reference:
        keys = truth.keys().tolist()
        for guess, rows in zip(predicted, predicted_rows, strict=True):
            shared = [(own, rows[key]) for own, key in enumerate(keys) if key in rows]
            if shared and guess.molecule == truth.molecule:
                states = min(truth.n_states, guess.n_states)
                first, second = np.array(shared).T
                yield _lowest(truth[first], states), _lowest(guess[second], states)


def _lowest(frames: Frames, states: int) -> Frames:
    kept = pairs_among(states, frames.n_states)
    extras: dict[str, Any] = {name: values[:, kept] for name, values in frames.arrays().items() if name in EXTRAS}
    return replace(frames, energies=frames.energies[:, :states], forces=frames.forces[:, :states], **extras)


def quantities(frames: Frames) -> dict[str, Floats]:
    """What is compared, with one row per frame. Gaps are those between adjacent states."""
    return {
        "energy": frames.energies,
        "gap": np.diff(frames.energies, axis=1),
        "force": _rows(frames.forces),
    }


def _rows(values: Floats) -> Floats:
    return values.reshape(len(values), int(np.prod(values.shape[1:])))


def _deviations(truth: Frames, guess: Frames) -> Iterator[tuple[str, Floats]]:
    expected = quantities(truth)
    for name, values in quantities(guess).items():
        yield name, values - expected[name]
    if truth.couplings is not None and guess.couplings is not None:
        yield "coupling", _rows(aligned(guess.couplings, truth.couplings) - truth.couplings)
    if truth.oscillator_strengths is not None and guess.oscillator_strengths is not None:
        yield "oscillator_strength", guess.oscillator_strengths - truth.oscillator_strengths


def margin_of_mean(samples: Floats) -> float:
    """From their mean to its one-sided 95 % limit."""
    return float(ONE_SIDED_95 * np.std(samples, ddof=1) / np.sqrt(len(samples))) if len(samples) > 1 else 0.0


def errors(pairs: Iterable[Pair]) -> dict[str, Any]:
    """MAE, RMSE and the MAE's one-sided 95 % upper limit, in eV and eV/Angstrom per component.

    Missing labels are left out, and a quantity without any is None. Couplings and oscillator strengths appear only
    where both sides have them. Couplings are compared with each frame's best signs, and since a mean of arbitrary
    signs is zero, their `r2` is taken about zero.
    """
    frames, coupling_squares = 0, 0.0
    sums: dict[str, list[Floats]] = {"energy": [], "gap": [], "force": []}
    for truth, guess in pairs:
        frames += len(truth)
        for name, signed in _deviations(truth, guess):
            deviations = abs(signed)
            counts = np.isfinite(deviations).sum(axis=1)
            per_frame = np.stack([counts, np.nansum(deviations, axis=1), np.nansum(deviations**2, axis=1)])
            sums.setdefault(name, []).append(per_frame[:, counts > 0])
            if name == "coupling" and truth.couplings is not None:
                coupling_squares += float((_rows(truth.couplings)[np.isfinite(deviations)] ** 2).sum())
    result: dict[str, Any] = {
        "frames": frames,
        **{key: dict.fromkeys(sums) for key in ("mae", "rmse", "mae_limit")},
        "r2": {},
    }
    for name, blocks in sums.items():
        counts, absolute, squared = np.hstack([np.empty((3, 0)), *blocks])
        if len(counts):
            mae = float(absolute.sum() / counts.sum())
            # The errors within a frame are correlated, so frames are the independent samples.
            result["mae"][name], result["mae_limit"][name] = mae, mae + margin_of_mean(absolute / counts)
            result["rmse"][name] = float(np.sqrt(squared.sum() / counts.sum()))
            if name == "coupling" and coupling_squares:
                result["r2"] = {name: float(1 - squared.sum() / coupling_squares)}
    return result
