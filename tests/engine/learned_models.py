"""Small labelled datasets with extras, and untrained models of them."""

import numpy as np
from ase.build import molecule as g2

from aiida_msml.engine.potentials.labelling import label
from aiida_msml.engine.potentials.morse import MorsePotential
from aiida_msml.engine.records.frames import EXTRAS, Frames, make_origins
from aiida_msml.engine.records.model import Model
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.engine.settings.training import TrainingSettings
from aiida_msml.engine.training.initial import make_card, random_layers
from tests.engine.molecules import WATER, WATER_POSITIONS

ETHANE = Molecule(tuple(g2("C2H6").numbers))
DISTANCES = TrainingSettings.parse(
    {
        "descriptor": {"kind": "inverse-distance"},
        "network": {"hidden": [24, 15]},
        "extras_hidden": [20, 16],
        "batch_size": 16,
    }
)


def labelled(molecule, positions, states=3, extras=EXTRAS):
    potential = MorsePotential(molecule, states, 0.5)
    potential.include(extras)
    return label(potential, Frames.unlabelled(molecule, positions, make_origins(len(positions), "test")), states)[0]


def _shaken(positions, count, seed):
    return positions + np.random.default_rng(seed).normal(0, 0.04, (count, *positions.shape))


def water(count, seed=0, **options):
    return labelled(WATER, _shaken(1.2 * WATER_POSITIONS, count, seed), **options)


def ethane(count, seed=0, **options):
    return labelled(ETHANE, _shaken(g2("C2H6").positions, count, seed), **options)


def random_weights(card, quantity, random):
    networks = [random_layers(card, True, random, quantity) for _ in card.network_names]
    return [[(matrix + random.normal(0, 0.1, matrix.shape)).astype("f4") for matrix in each] for each in networks]


def random_model(seed=0, states=3, **changes):
    """Of ethane."""
    card, random = (
        make_card([ethane(8, seed, states=states)], DISTANCES.changed(**changes), None),
        np.random.default_rng(seed),
    )
    extras = {name: random_weights(card, name, random) for name in card.extras}
    return Model(card, random_weights(card, "energies", random), extras)
