"""Settings of all that is found from an ensemble."""

from aiida_msml.engine.settings.base import Settings
from aiida_msml.engine.settings.decay import DecayModesSettings
from aiida_msml.engine.settings.kinetics import KineticsSettings


class AnalysisSettings(Settings):
    kinetics: KineticsSettings = KineticsSettings()
    decay_modes: DecayModesSettings = DecayModesSettings()
