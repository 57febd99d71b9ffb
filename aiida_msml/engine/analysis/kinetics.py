"""The kinetics of an ensemble, for each starting isomer."""

from aiida_msml.engine.analysis.populations import half_life, populations, populations_by_isomer
from aiida_msml.engine.records.ensemble import Ensemble
from aiida_msml.engine.records.kinetics import Record
from aiida_msml.engine.settings.kinetics import KineticsSettings


def analyse_kinetics(ensemble: Ensemble, settings: KineticsSettings) -> Record:
    settings.check(ensemble.molecule, ensemble.n_states)
    whole = populations(ensemble)
    isomers = [
        {"half_life": {"value": half_life(one.time, one.populations[one.populations[:, 0].argmax()])}}
        for one in populations_by_isomer(ensemble)
    ]
    return {
        "formula": ensemble.molecule.formula,
        "time": whole.time,
        "populations": whole.populations,
        "isomers": isomers,
    }
