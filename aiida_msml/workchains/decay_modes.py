"""The five steps of Banerjee et al., for every pair of states with enough hops."""

from typing import Any

from aiida.engine import if_

from aiida_msml.calculations.decay import (
    CoulombMatrixCalculation,
    DecayCoordinatesCalculation,
    DecayPairsCalculation,
    DecayRankingCalculation,
    choose_channels,
    find_hotspots,
)
from aiida_msml.data_types import DecayModesData, EnsembleData
from aiida_msml.engine.settings.decay import DecayModesSettings
from aiida_msml.workchains.base import StagedWorkChain, after_children
from aiida_msml.workchains.restarts import Restart


class CoulombMatrixRestart(Restart):
    _process_class = CoulombMatrixCalculation


class DecayPairsRestart(Restart):
    _process_class = DecayPairsCalculation


class DecayCoordinatesRestart(Restart):
    _process_class = DecayCoordinatesCalculation


class DecayRankingRestart(Restart):
    _process_class = DecayRankingCalculation


class DecayModesWorkChain(StagedWorkChain):
    """With too little data it succeeds at once, and `decay_modes` says what was missing."""

    stages = ("dynamics",)
    settings_class = DecayModesSettings

    @classmethod
    def define(cls: Any, spec: Any) -> None:
        super().define(spec)
        spec.input("ensemble", valid_type=EnsembleData)
        spec.outline(
            cls.choose_channels,
            if_(cls.has_channels)(cls.coulomb_matrix, cls.collect),
            if_(cls.has_channels)(
                cls.hotspots, cls.pairs, cls.collect, cls.coordinates, cls.collect, cls.ranking, cls.collect
            ),
            cls.results,
        )
        spec.output("decay_modes", valid_type=DecayModesData)

    def choose_channels(self) -> None:
        self.ctx.findings = choose_channels(self.inputs.ensemble, self.inputs.settings)

    def has_channels(self) -> bool:
        return bool(self.ctx.findings.base.attributes.get("channels"))

    def coulomb_matrix(self) -> None:
        self.report(f"Seeking the decay modes of {', '.join(self.ctx.findings.base.attributes.get('channels'))}.")
        self._launch("coulomb_matrix", CoulombMatrixRestart, ensemble=self.inputs.ensemble)

    def hotspots(self) -> None:
        self.ctx.findings = find_hotspots(self.ctx.findings, self._sample, self.inputs.settings)

    def pairs(self) -> None:
        self.report("Step 3 of 5: the pairs of atoms that predict the gap.")
        self._launch("decay_pairs", DecayPairsRestart, sample=self._sample)

    def coordinates(self) -> None:
        self.report("Step 4 of 5: the internal coordinates that predict those.")
        self._launch("decay_coordinates", DecayCoordinatesRestart, sample=self._sample)

    def ranking(self) -> None:
        self.report("Step 5 of 5: the ranking, and its tests.")
        self._launch("decay_ranking", DecayRankingRestart, sample=self._sample)

    @after_children
    def collect(self) -> None:
        self.ctx.findings = self.ctx[self.ctx.step].outputs.findings

    def results(self) -> None:
        self.out("decay_modes", self.ctx.findings)

    @property
    def _sample(self) -> Any:
        return self.ctx["coulomb_matrix"].outputs.sample

    def _launch(self, step: str, restart: type[Restart], **inputs: Any) -> None:
        self.ctx.step = step
        self.launch_job(step, restart, "dynamics", self.settings, findings=self.ctx.findings, **inputs)
