"""The nuclear-ensemble absorption spectrum, from the transitions of an unfiltered sample of the ground state."""

import numpy as np
from ase import units

from aiida_msml.engine.analysis.intervals import TWO_SIDED_95
from aiida_msml.engine.arrays import Bools, Floats
from aiida_msml.engine.records.ensemble import Ensemble
from aiida_msml.engine.records.kinetics import Record
from aiida_msml.engine.records.transitions import first_transitions, stored_transitions
from aiida_msml.engine.settings.kinetics import SpectrumSettings

# pi e^2 hbar/(2 m c eps0) in eV Angstrom^2: the area under the band of a transition of strength 1.
UNIT_AREA = np.pi * units._e * units._hbar / (2 * units._me * units._c * units._eps0) * 1e20
MAX_ENERGIES, BLOCK_SAMPLES = 1001, 1000
LEAST_GEOMETRIES = 10
FULL_WIDTH = np.sqrt(8 * np.log(2))  # of a Gaussian, in standard deviations
LEAST_WIDTH = 0.05  # eV, unless the user gives one


def find_spectrum(ensemble: Ensemble, isomer: int, settings: SpectrumSettings) -> Record | None:
    """None, unless there is a sample that is known to be unfiltered, and that has excitation energies."""
    table = stored_transitions(ensemble)
    if table is None and settings.unfiltered_starts:
        table = first_transitions(ensemble)
    if table is None:
        return None
    table = table[table["isomer"] == isomer]
    return absorption(table["gaps"], table["strengths"], settings.width)


def absorption(gaps: Floats, strengths: Floats, width: float | None) -> Record | None:
    """sigma(E) = UNIT_AREA/E x the mean over the samples of the sum of f dE g(E - dE), for (samples, excited states).

    Without any strengths it is the mean sum of g alone: a density of transitions, per eV.
    """
    has_strengths = bool((_mostly_known(gaps * strengths) & (strengths > 0).any(axis=0)).any())
    weights = UNIT_AREA * strengths.clip(0) * gaps if has_strengths else np.where(np.isfinite(gaps), 1.0, np.nan)
    states = np.flatnonzero(_mostly_known(weights))
    rows = np.isfinite(weights[:, states]).all(axis=1)
    gaps, weights, size = gaps[rows][:, states], weights[rows][:, states], int(rows.sum())
    if size < LEAST_GEOMETRIES or not len(states) or gaps.max() <= 0:
        return None

    # Silverman's rule of thumb, for the narrowest band.
    width = width or max(LEAST_WIDTH, FULL_WIDTH * 0.9 * float(gaps.std(axis=0).min()) * size**-0.2)
    lowest, highest = max(gaps.min() - 2 * width, width / 4), gaps.max() + 2 * width
    energy = np.linspace(lowest, highest, min(MAX_ENERGIES, int(8 * (highest - lowest) / width)))
    deviation = width / FULL_WIDTH
    scale = 1 / (deviation * np.sqrt(2 * np.pi) * (energy if has_strengths else 1))
    bands, squares = np.zeros((len(states), len(energy))), np.zeros(len(energy))
    for start in range(0, size, BLOCK_SAMPLES):
        own, summed = slice(start, start + BLOCK_SAMPLES), np.zeros(len(energy))
        for band, centres, heights in zip(bands, gaps[own].T, weights[own].T, strict=True):
            lines = scale * heights[:, None] * np.exp(-0.5 * ((energy - centres[:, None]) / deviation) ** 2)
            band += lines.sum(axis=0) / size
            summed = summed + lines
        squares += (summed**2).sum(axis=0) / size
    total = bands.sum(axis=0)
    margin = TWO_SIDED_95 * np.sqrt((squares - total**2).clip(0) / (size - 1))
    return {
        "kind": "cross_section" if has_strengths else "density_of_transitions",
        "samples": size,
        "width": width,
        "energy": energy,
        "total": total,
        "lower": (total - margin).clip(0),
        "upper": total + margin,
        "states": states + 1,
        "bands": bands,
        "peak": energy[total.argmax()],
    }


def _mostly_known(values: Floats) -> Bools:
    return np.asarray(2 * np.isfinite(values).sum(axis=0) > len(values))
