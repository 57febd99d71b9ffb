"""Step 1: the Coulomb matrix's distribution in the two states, and the frames for the later steps."""

from math import ceil

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import squareform

from aiida_msml.engine.analysis.decay.channels import hops_by_channel
from aiida_msml.engine.analysis.decay.motions import Motions, coulomb_matrix
from aiida_msml.engine.analysis.multiplets import with_multiplets_joined
from aiida_msml.engine.arrays import Bools, Floats, Ints
from aiida_msml.engine.geometry import atom_pairs, shape_vectors
from aiida_msml.engine.records.decay import Channel, Findings, Sample
from aiida_msml.engine.records.ensemble import Ensemble
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.engine.settings.decay import DecayModesSettings
from aiida_msml.engine.topology import connected_bonds

# Beyond these, evenly spaced trajectories and times stand for the rest.
MAX_TRAJECTORIES, MAX_CELLS = 4000, 20_000_000
MAX_HISTOGRAM_FRAMES, MAX_HISTOGRAM_ENTRIES = 200_000, 60_000_000  # per state
MAX_GEOMETRIES = 500
MIN_FRAMES, MIN_SAMPLED_TRAJECTORIES = 50, 2  # in each half
GROUPS = 16
COMPANIONS = 16  # trajectories that are sampled at the same times, so that the null baseline can swap them
BLOCK_ENTRIES = 2**20


def sample_channels(ensemble: Ensemble, findings: Findings, settings: DecayModesSettings) -> list[Sample]:
    """One for each channel that has enough frames. The others are given their `problem`."""
    ensemble = with_multiplets_joined(ensemble)
    hops, samples = hops_by_channel(ensemble), []
    for channel in findings.analysed:
        sample = _sample(ensemble, channel, hops[channel.isomer, channel.source, channel.target]["positions"], settings)
        halves = [sample.trajectories[half] for half in (~sample.held_out, sample.held_out)]
        channel.sampled = (len(halves[0]), len(halves[1]))
        if min(channel.sampled) >= MIN_FRAMES and min(len(set(half)) for half in halves) >= MIN_SAMPLED_TRAJECTORIES:
            samples.append(sample)
        else:
            channel.problem = (
                f"Too little data: {sum(channel.sampled)} frames in {ensemble.state_names[channel.source]} have both "
                f"a geometry and a gap, and each half of the trajectories needs {MIN_FRAMES}."
            )
    findings.step = "coulomb_matrix"
    return samples


def _thinned(values: NDArray[np.generic], most: int) -> NDArray[np.generic]:
    return values[:: ceil(len(values) / most) or 1]


def _sample(ensemble: Ensemble, channel: Channel, hops: Floats, settings: DecayModesSettings) -> Sample:
    molecule, random = ensemble.molecule, np.random.default_rng([settings.seed, channel.isomer, channel.source])
    rows = np.asarray(_thinned(np.flatnonzero(ensemble.endings["isomer"] == channel.isomer), MAX_TRAJECTORIES), int)
    table = _Table(ensemble, rows, channel)
    starts = ensemble.gather(ensemble.positions, early := rows[:MAX_GEOMETRIES], np.zeros_like(early))
    shapes = shape_vectors(starts)
    geometry = starts[((shapes - np.median(shapes, axis=0)) ** 2).sum(axis=1).argmin()]
    channel.geometry = geometry.tolist()
    channel.bonds = np.transpose(atom_pairs(molecule.n_atoms))[connected_bonds(molecule, geometry)].tolist()

    places = random.permutation(len(rows))
    most = min(MAX_HISTOGRAM_FRAMES, MAX_HISTOGRAM_ENTRIES // len(molecule.bond_lengths))
    counted = [_spaced(table.states == state, places, most) for state in (channel.source, channel.target)]
    channel.frames = (int(counted[0].sum()), int(counted[1].sum()))
    # Both halves need trajectories that are in the source state at all.
    usable = table.usable()
    places = np.argsort(np.lexsort((places, ~usable.any(axis=1))))
    chosen = _spaced(usable, places // COMPANIONS, 2 * settings.frames)
    positions = table.positions(wanted := counted[0] | counted[1] | chosen)
    histograms, ranges = _histograms(
        molecule,
        [(positions[mask[wanted]], places[np.nonzero(mask)[0]] % GROUPS) for mask in counted],
        Motions(molecule, channel.bonds, settings.fold_equivalent),
        settings.bins,
    )
    order = random.permutation(chosen.sum())
    trajectories, columns = (index[order] for index in np.nonzero(chosen))
    return Sample(
        molecule,
        positions=positions[chosen[wanted]][order],
        trajectories=rows[trajectories],
        times=columns * table.step,
        held_out=places[trajectories] % 2 == 1,
        gaps=table.gaps[trajectories, columns],
        strengths=table.strengths[trajectories, columns],
        starts=starts.astype(np.float32),
        hops=np.asarray(_thinned(hops, MAX_GEOMETRIES), np.float32),
        histograms=histograms,
        ranges=ranges,
    )


class _Table:
    """States and targets of some trajectories (rows), at the times (columns) that have geometries."""

    def __init__(self, ensemble: Ensemble, rows: Ints, channel: Channel) -> None:
        self._ensemble, self._rows, self._source = ensemble, rows, channel.source
        stored = ensemble.stored_frames(certain_only=False)[rows]
        self._every = ceil(len(rows) * max(int(stored.max()), 1) / MAX_CELLS)
        self.step = self._every * ensemble.stride
        shape = (len(rows), ceil(stored.max() / self._every))
        self.states = np.full(shape, -1, np.int8)
        self.gaps, self.strengths = np.full((2, *shape), np.nan, np.float32)
        pair = list(zip(*atom_pairs(ensemble.n_states), strict=True)).index(
            (min(channel.source, channel.target), max(channel.source, channel.target))
        )
        ratio = self.step // ensemble.energy_stride
        for index, (row, count) in enumerate(zip(rows.tolist(), (-(-stored // self._every)).tolist(), strict=True)):
            # HDF5 takes longer to skip values than to read them.
            self.states[index, :count] = ensemble.states[row, : count * self.step][:: self.step]
            energies = ensemble.energies[row, : count * ratio][::ratio]
            self.gaps[index, :count] = energies[:, channel.source] - energies[:, channel.target]
            if ensemble.oscillator_strengths is not None:
                self.strengths[index, :count] = ensemble.oscillator_strengths[row, : count * ratio][::ratio, pair]

    def usable(self) -> Bools:
        """In the source state with a gap, and with an oscillator strength if nearly all of those have one."""
        with_gap = (self.states == self._source) & np.isfinite(self.gaps)
        with_both = with_gap & np.isfinite(self.strengths)
        return np.asarray(with_both if with_both.sum() >= 0.9 * with_gap.sum() else with_gap)

    def positions(self, mask: Bools) -> Floats:
        found = [np.empty((0, self._ensemble.molecule.n_atoms, 3), np.float32)]
        for row, wanted in zip(self._rows.tolist(), mask, strict=True):
            if len(frames := np.flatnonzero(wanted) * self._every):
                found.append(self._ensemble.positions[row, frames[0] : frames[-1] + 1][frames - frames[0]])
        return np.concatenate(found)


def _spaced(mask: Bools, phases: Ints, most: int) -> Bools:
    """About `most` of the marked frames, at even spacing in time. Rows of one phase are taken at the same times."""
    every = ceil(mask.sum() / most) or 1
    offsets = phases * every // (phases[mask.any(axis=1)].max(initial=0) + 1)
    return np.asarray(mask & (np.arange(mask.shape[1]) % every == offsets[:, None]))


def _histograms(
    molecule: Molecule, states: list[tuple[Floats, Ints]], motions: Motions, bins: int
) -> tuple[Ints, Floats]:
    """Of each state's geometries, by their groups. The bins span the values in both states."""
    equivalent, sets = motions.equivalent_pairs(), np.zeros((molecule.n_atoms, molecule.n_atoms), int)
    for index, pairs in enumerate(equivalent):
        sets[tuple(np.transpose(pairs))] = index
    of_pair = squareform(sets, checks=False)
    size = max(1, BLOCK_ENTRIES // len(of_pair))
    blocks = [
        (state, group, own[start : start + size])
        for state, (positions, groups) in enumerate(states)
        for group, own in ((group, positions[groups == group]) for group in range(GROUPS))
        for start in range(0, len(own), size)
    ]
    low, high = np.full(len(equivalent), np.inf), np.zeros(len(equivalent))
    for _, _, positions in blocks:
        values = coulomb_matrix(molecule, positions)
        np.minimum.at(low, of_pair, values.min(axis=0))
        np.maximum.at(high, of_pair, values.max(axis=0))
    # A pair that is held fixed falls into one bin, where rounding would spread it over all.
    scales = bins / np.maximum(high - low, 1e-5 * bins * high)
    histograms = np.zeros((2, GROUPS, len(equivalent), bins), np.int32)
    for state, group, positions in blocks:
        places = ((coulomb_matrix(molecule, positions) - low[of_pair]) * scales[of_pair]).astype(int).clip(0, bins - 1)
        counts = np.bincount((places + of_pair * bins).ravel(), minlength=len(equivalent) * bins)
        histograms[state, group] += counts.reshape(-1, bins)
    return histograms, np.transpose([low, high])
