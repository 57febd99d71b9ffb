"""The kinetics job, with restarts."""

from aiida_msml.calculations import KineticsCalculation
from aiida_msml.workchains.restarts import Restart


class KineticsRestart(Restart):
    _process_class = KineticsCalculation
