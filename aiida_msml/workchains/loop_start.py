"""The steps that bring active learning to its first iteration: from the structures, or from a loop that stopped."""

from typing import Any

from aiida_msml.calculations import CheckCalculation
from aiida_msml.calculations.datasets import joined
from aiida_msml.calculations.ensemble import second_opinions
from aiida_msml.calculations.inputs import as_dicts, in_order
from aiida_msml.data_types import DatasetData, NormalModesData
from aiida_msml.engine.settings.jobs import CHECK_SECONDS
from aiida_msml.workchains.base import after_children
from aiida_msml.workchains.composite_set import CompositeSetWorkChain
from aiida_msml.workchains.initial_set import InitialSetWorkChain
from aiida_msml.workchains.references import launch_label_job, launch_minimum, reference_inputs
from aiida_msml.workchains.resources import runs_here
from aiida_msml.workchains.steps import LABELS, Labels
from aiida_msml.workchains.study_inputs import StudyInputs


class LoopStart(StudyInputs):
    def check_remote_codes(self) -> None:
        """Before any label is paid for. The labelling code shows its worth at once, in the first job."""
        seen = [(self.inputs.labelling.code.pk, self.options_for("labelling"))]
        for stage in ("training", "dynamics"):
            code, options = self.inputs[stage].code, self.options_for(stage)
            if not runs_here(code) and (code.pk, options) not in seen:
                seen.append((code.pk, options))
                self.report(f"Checking {code.full_label} for {stage}.")
                seconds = min(options.get("max_wallclock_seconds", CHECK_SECONDS), CHECK_SECONDS)
                metadata = {"options": {**options, "max_wallclock_seconds": seconds}, "label": f"check {stage}"}
                settings = {"libraries": ["numba"]}
                self.launch("check", CheckCalculation, part=True, code=code, settings=settings, metadata=metadata)

    def is_resumed(self) -> bool:
        return bool(self.inputs.get("earlier"))

    @after_children
    def find_minima(self) -> None:
        self.report(f"Finding the minimum and normal modes at {self.settings.reference.level}.")
        self._launch_minima("structures", self.inputs.get("start_dataset"))

    @after_children
    def find_products(self) -> None:
        """From the isomers' orbitals, so that all share one active space."""
        self.ctx.isomers, self.ctx.minimum = self.ctx.minimum, []
        if self.inputs.get("products"):
            self._launch_minima("products", joined(*(part.outputs.dataset for part in self.ctx.isomers)))

    @after_children
    def set_out(self) -> None:
        isomers, products = self._minima("structures", self.ctx.isomers), self._minima("products", self.ctx.minimum)
        self._begin(
            {
                "modes": {name: outputs.modes for name, outputs in isomers.items()},
                "product_modes": {name: outputs.modes for name, outputs in products.items()},
                "orbitals": {name: outputs.orbitals for name, outputs in isomers.items() if "orbitals" in outputs},
                "minima": joined(*(outputs.dataset for outputs in (*isomers.values(), *products.values()))),
            }
        )

    @after_children
    def finish_earlier_labels(self) -> None:
        self.ctx[LABELS] = []
        for batch in in_order(self.inputs.earlier.get("unfinished", {})):
            launch_label_job(self, LABELS, **batch)

    @after_children
    def take_over(self) -> None:
        """The iteration that was cut short begins again, with whatever it had labelled among its training data."""
        ctx, earlier = self.ctx, self.inputs.earlier
        self._begin(as_dicts(earlier["outputs"]))
        if "models" in earlier:
            ctx.models = [earlier["models"]["model"], *second_opinions(earlier["models"])]
        good = [*in_order(earlier.get("labels", {})), *(part.outputs.dataset for part in ctx[LABELS])]
        bad = [*in_order(earlier.get("failed", {})), *(part.outputs.failed for part in ctx[LABELS])]
        if not good:
            return
        labels = Labels(joined(*good), joined(*bad))
        self.report(f"Resuming after iteration {ctx.iteration}, with {labels.dataset.size} labels.")
        if earlier["in_initial_set"]:
            ctx.first_samples = labels._asdict()
        else:
            self._add(labels)
            ctx.broadened = "broadening" in ctx.dataset.base.attributes.get("reasons")

    def needs_initial_set(self) -> bool:
        formula = self._first_modes().base.attributes.get("formula")
        systems = self.ctx.dataset.base.attributes.get("systems")
        own = sum(system["size"] for system in systems if system["formula"] == formula and system["states"])
        return not self.ctx.spent and own < self.settings.learning.initial_set.first_points + len(self.ctx.modes)

    def sample_initial_set(self) -> None:
        inputs = {"guides": self.ctx.minima, "earlier": self.ctx.pop("first_samples", None)}
        if self.settings.learning.initial_set.composite:
            inputs.update(products=self.ctx.product_modes, crossing=self.inputs.get("crossing"))
            self._launch_part("initial_set", CompositeSetWorkChain, **inputs)
        else:
            self._launch_part("initial_set", InitialSetWorkChain, **inputs)

    @after_children
    def add_initial_set(self) -> None:
        outputs = self.ctx.initial_set.outputs
        self._add(outputs)
        if "learning_curve" in outputs:
            self.out("learning_curve", outputs.learning_curve)

    def _begin(self, outputs: dict[str, Any]) -> None:
        self.out_many({port: value for port, value in outputs.items() if not isinstance(value, dict) or value})
        given = [self.inputs.start_dataset] if "start_dataset" in self.inputs else []
        self.ctx.update(
            modes=outputs["modes"],
            product_modes=outputs.get("product_modes"),
            minima=outputs["minima"],
            dataset=joined(*given, outputs["minima"]),
            failed=[],
            spent=0,
            iteration=len(outputs.get("history", {})),
            models=[self.inputs.get("start_model")],
            thresholds=outputs.get("thresholds"),
            best=None,
            stopped_by=None,
            broadened=False,
            bad_batches=0,
        )

    def _launch_minima(self, port: str, guides: DatasetData | None) -> None:
        for structure in in_order(self.inputs[port]):
            launch_minimum(self, "minimum", self.settings.minimum(), structure=structure, guides=guides)

    def _minima(self, port: str, parts: list[Any]) -> dict[str, Any]:
        """Report on the minima of a port's structures, and give their outputs under the structures' names."""
        structures = self.inputs.get(port, {})
        minima = dict(zip(sorted(structures), (part.outputs for part in parts), strict=True))
        for key, outputs in minima.items():
            name = structures[key].label or key
            for frequency in outputs.summary["saddle_frequencies"]:
                self.report(f"{name} led to a saddle point ({frequency:.0f}i cm-1), and on from there.")
            excitations = ", ".join(f"{energy:.2f}" for energy in outputs.summary["excitation_energies"])
            self.report(f"Vertical excitations of {name}: {excitations} eV.")
        return minima

    def _first_modes(self) -> NormalModesData:
        return in_order(self.ctx.modes)[0]

    def _add(self, outputs: Any) -> None:
        self.ctx.spent += outputs.dataset.size + outputs.failed.size
        self.ctx.dataset = joined(self.ctx.dataset, outputs.dataset)
        self.ctx.failed = [joined(*self.ctx.failed, outputs.failed)]

    def _launch_part(self, name: str, part: Any, **inputs: Any) -> None:
        self.launch_workchain(name, part, modes=self.ctx.modes, **reference_inputs(self.inputs), **inputs)
