"""Which pairs of states have enough hops to be analysed."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from aiida_msml.engine.analysis.hop_geometries import hop_points
from aiida_msml.engine.analysis.multiplets import with_multiplets_joined
from aiida_msml.engine.records.decay import Channel, Findings
from aiida_msml.engine.records.ensemble import Ensemble
from aiida_msml.engine.settings.decay import DecayModesSettings

MAX_ATOMS = 150


def hops_by_channel(ensemble: Ensemble) -> dict[tuple[int, int, int], NDArray[np.void]]:
    """By starting isomer, source state and target state."""
    points, endings, found = hop_points(ensemble), ensemble.endings, {}
    for isomer in np.unique(endings["isomer"]).tolist():
        own = points[np.isin(points["trajectory"], endings["trajectory"][endings["isomer"] == isomer])]
        for source, target in sorted(set(own[["source", "target"]].tolist())):
            found[isomer, source, target] = own[(own["source"] == source) & (own["target"] == target)]
    return found


def find_channels(ensemble: Ensemble, settings: DecayModesSettings) -> Findings:
    """Each pair of states is taken in the direction that more of an isomer's trajectories take, or else downwards."""
    ensemble = with_multiplets_joined(ensemble)
    molecule, names = ensemble.molecule, ensemble.state_names
    findings = Findings(step="channels", formula=molecule.formula, symbols=molecule.symbols, channels=[])
    if molecule.n_atoms > MAX_ATOMS:
        findings.problem = f"The search takes up to {MAX_ATOMS} atoms, and this molecule has {molecule.n_atoms}."
        return findings
    counted = Counter({key: len(np.unique(hops["trajectory"])) for key, hops in hops_by_channel(ensemble).items()})
    for (isomer, source, target), count in sorted(counted.items(), key=lambda item: (item[0][0], -item[0][1], item[0])):
        if (count, source) < (counted[isomer, target, source], target):
            continue
        name = f"{names[source]} to {names[target]}"
        channel = Channel(isomer=isomer, source=source, target=target, name=name, trajectories=count)
        if count < settings.min_trajectories:
            channel.problem = (
                f"Too little data: a ranking needs {settings.min_trajectories} trajectories that hop, not {count}."
            )
        findings.channels.append(channel)
    if not findings.channels:
        findings.problem = "No trajectory hops."
    return findings
