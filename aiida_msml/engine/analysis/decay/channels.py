"""Which pairs of states have enough hops to be analysed."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from aiida_msml.engine.records.decay import Channel, Findings
from aiida_msml.engine.records.ensemble import Ensemble, Outcome
from aiida_msml.engine.settings.decay import DecayModesSettings

MAX_ATOMS = 150


def transitions(ensemble: Ensemble) -> NDArray[np.void]:
    """The hops that were made, and the stops at a small gap that stand for one. `row` is the trajectory's."""
    endings, hops = ensemble.endings, ensemble.hops[~ensemble.hops["frustrated"]]
    order, decayed = np.argsort(endings["trajectory"]), np.flatnonzero(endings["outcome"] == Outcome.DECAYED)
    fields = [(name, "i8") for name in ("row", "isomer", "source", "target")]
    found = np.zeros(len(hops) + len(decayed), [*fields, ("positions", "f4", (ensemble.molecule.n_atoms, 3))])
    found["row"] = [*order[np.searchsorted(endings["trajectory"], hops["trajectory"], sorter=order)], *decayed]
    found["isomer"] = endings["isomer"][found["row"]]
    found["source"] = np.append(hops["source"], np.ones(len(decayed)))
    found["target"][: len(hops)] = hops["target"]
    found["positions"] = np.concatenate([hops["positions"], endings["positions"][decayed]])
    return found


def of_channel(found: NDArray[np.void], channel: Channel) -> NDArray[np.void]:
    keys = ("isomer", "source", "target")
    return np.asarray(found[np.all([found[key] == getattr(channel, key) for key in keys], axis=0)])


def find_channels(ensemble: Ensemble, settings: DecayModesSettings) -> Findings:
    """Each pair of states is taken in the direction that more of an isomer's trajectories take, or else downwards."""
    molecule, names = ensemble.molecule, ensemble.state_names
    findings = Findings(step="channels", formula=molecule.formula, symbols=molecule.symbols, channels=[])
    if molecule.n_atoms > MAX_ATOMS:
        findings.problem = f"The search takes up to {MAX_ATOMS} atoms, and this molecule has {molecule.n_atoms}."
        return findings
    made = set(transitions(ensemble)[["isomer", "source", "target", "row"]].tolist())
    counted = Counter(hop[:3] for hop in made)
    for (isomer, source, target), count in sorted(counted.items(), key=lambda item: (item[0][0], -item[0][1], item[0])):
        if (count, source) < (counted[isomer, target, source], target):
            continue
        name = f"{names[source]} to {names[target]}"
        channel = Channel(isomer=isomer, source=source, target=target, name=name, trajectories=count)
        if count < settings.min_trajectories:
            channel.problem = (
                f"Too little data: {count} of the trajectories hop, and a ranking needs {settings.min_trajectories}."
            )
        findings.channels.append(channel)
    if not findings.channels:
        findings.problem = "No trajectory hops."
    return findings
