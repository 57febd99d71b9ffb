"""Labels and minima from a program that is not our engine."""

from typing import Any

from aiida import orm
from aiida.engine import ExitCode, while_

from aiida_msml.calculations.external import ExternalLabelCalculation, check_code, check_external
from aiida_msml.calculations.inputs import Inputs, in_order, numbered
from aiida_msml.calculations.replay import advance_minimum, summarise_minimum
from aiida_msml.data_types import DatasetData, NormalModesData
from aiida_msml.data_types.structure import structure_frame
from aiida_msml.engine.settings.jobs import LabelSettings, MinimumSettings
from aiida_msml.workchains.base import StagedWorkChain, after_children
from aiida_msml.workchains.restarts import Restart

FILES_PORT = "reference_files"
STEPS = "minimum_step"


class ExternalLabelRestart(Restart):
    _process_class = ExternalLabelCalculation


def define_files_port(spec: Any) -> None:
    spec.input_namespace(
        FILES_PORT,
        valid_type=orm.SinglefileData,
        required=False,
        help="From `resolve_reference`: the template, orbitals or other files of an external program.",
    )


def launch_external_job(chain: StagedWorkChain, name: str, **inputs: Any) -> None:
    settings, files = LabelSettings(reference=chain.settings.reference), chain.inputs.get(FILES_PORT)
    chain.launch_job(name, ExternalLabelRestart, "labelling", settings, part=True, nodes=files, **inputs)


class ExternalMinimumWorkChain(StagedWorkChain):
    """The nearest ground-state minimum and its modes: a job for each step, and one split batch for the Hessian."""

    stages = ("labelling",)
    settings_class = MinimumSettings

    @classmethod
    def define(cls: Any, spec: Any) -> None:
        super().define(spec)
        define_files_port(spec)
        spec.input("structure", valid_type=orm.StructureData, help="Where to start. Its masses set the isotopes.")
        spec.input("guides", valid_type=DatasetData, required=False, help="Labelled frames, for their orbitals.")
        spec.outline(cls.setup, while_(cls.is_searching)(cls.label_next, cls.record), cls.results)
        spec.output("modes", valid_type=NormalModesData, help="The minimum and its modes.")
        spec.output("dataset", valid_type=DatasetData, help="The labelled minimum, with its orbitals.")
        spec.output("summary", valid_type=orm.Dict, help="Its energies, and the saddle points on the way.")
        spec.output("orbitals", valid_type=orm.SinglefileData, required=False, help="Molden, at the minimum.")

    @classmethod
    def check(cls, settings: MinimumSettings, inputs: Inputs) -> None:
        start = structure_frame(inputs["structure"], settings.charge, settings.multiplicity)
        check_code(settings.reference, inputs["labelling"]["code"])
        check_external(settings.reference, start.molecule, inputs.get(FILES_PORT, {}))

    def setup(self) -> None:
        self.ctx.update(recorded=[], guides=self.inputs.get("guides"), found={})

    def is_searching(self) -> bool:
        return "modes" not in self.ctx.found

    def label_next(self) -> ExitCode | None:
        jobs, recorded = orm.Int(self.jobs_for("labelling")), numbered(self.ctx.recorded)
        found, step = advance_minimum.run_get_node(self.inputs.structure, self.inputs.settings, jobs, **recorded)
        if not step.is_finished_ok or found is None:
            return self._fail(str(step.exit_message))
        self.ctx.found = {port: found[port] for port in ("modes", "saddles") if port in found}
        for part in in_order(found["geometries"]):
            inputs = {"geometries": part, "guides": self.ctx.guides, "ground_state_only": orm.Bool(self.is_searching())}
            launch_external_job(self, STEPS, **inputs)
        return None

    @after_children
    def record(self) -> None:
        outputs = [part.outputs for part in self.ctx[STEPS]]
        self.ctx.recorded += [node for output in outputs for node in (output.dataset, output.failed) if node.size]
        # The search goes on from its last step, and from the centre of a Hessian.
        if len(outputs) == 1 and outputs[0].dataset.size == 1:
            self.ctx.guides = outputs[0].dataset

    def results(self) -> ExitCode | None:
        [minimum] = (part.outputs for part in self.ctx[STEPS])
        if minimum.failed.size:
            reason = minimum.failed.frames()[0].failures[0].decode()
            return self._fail(f"The minimum could not be labelled ({reason}).")
        summary = summarise_minimum(minimum.dataset, self.ctx.found["saddles"])
        self.out_many({"modes": self.ctx.found["modes"], "dataset": minimum.dataset, "summary": summary})
        if "orbitals" in minimum:
            self.out("orbitals", minimum.orbitals)
        return None

    def _fail(self, reason: str) -> ExitCode:
        return self.exit_codes.ERROR_CHILD_FAILED.format(reason=reason)
