"""Whole loops on a cheap potential, under the real daemon."""

import re
import subprocess
from itertools import pairwise
from pathlib import Path

from aiida import orm
from aiida.common import LinkType
from aiida.tools.graph.graph_traversers import traverse_graph

from aiida_msml.calculations.inputs import in_order
from aiida_msml.cli.settings_text import read_yaml
from aiida_msml.cli.study_file import study_builder
from aiida_msml.engine.analysis.populations import populations
from aiida_msml.engine.potentials.morse import MorsePotential
from aiida_msml.workchains.lookup import results_of
from tests.platform.conftest import EXAMPLES, SCRIPTS, WATER, jobs_of

BRIEF = [
    f"--set=learning.{setting}"
    for setting in ("initial_set.max_points=20", "training_steps=100", "trajectories=12", "trust.frames=6")
] + [
    "--set=learning.gap_driven_trajectories=0",
    "--set=dynamics.trajectories=8",
    "--set=analysis.decay_modes.enabled=no",
]


def test_the_loop_converges_and_says_so(result, study):
    assert result["converged"] and study.is_finished_ok and result["message"].startswith("Converged")
    history = in_order(results_of(study)["history"])
    assert len(history) == result["iterations"] > 1
    assert history[0]["certain"] < 0.95 <= history[-1]["certain"] and history[-1]["trust"]["passed"]
    assert history[0]["batch_mae"]["energy"] > result["true_mae"]["energy"] < 0.05
    computed = sum(job.inputs.geometries.size for job in jobs_of(study, "labels"))
    assert result["labels"] == computed == study.outputs.dataset.size - 1  # the minimum is no sampled label
    assert len(study.outputs.learning_curve["sizes"]) >= 2


def test_thresholds_are_frozen_and_models_start_warm(study):
    assert {job.inputs.thresholds.pk for job in jobs_of(study, "surface hopping")} == {study.outputs.thresholds.pk}
    assert min(study.outputs.thresholds.values) >= 0.3
    first, second, *_ = jobs_of(study, "train main")
    assert "start" not in first.inputs and second.inputs.start.pk == first.outputs.model.pk
    assert second.inputs.settings["seed"] != jobs_of(study, "train auxiliary")[1].inputs.settings["seed"]


def test_the_trust_check_is_on_frames_that_the_model_has_not_seen(study):
    [seen], [fresh] = study.outputs.model.creator.inputs.dataset.frames(), study.outputs.trust.dataset.frames()
    assert not set(seen.keys()) & set(fresh.keys())
    assert set(fresh.origins["reason"]) == {b"trust_random", b"trust_hop"}


def test_the_results_are_those_of_a_model_with_fewer_labels(study):
    model, [*_, last] = study.outputs.model, in_order(results_of(study)["history"])
    assert last["stability"]["passed"] and study.outputs.summary["stable"]
    earlier, later = (jobs_of(study, f"{side} ensemble")[-1] for side in ("earlier", "later"))
    assert later.inputs.model.pk == model.pk and earlier.inputs.settings.get_dict() == later.inputs.settings.get_dict()
    sizes = [job.outputs.model.base.attributes.get("size") for job in jobs_of(study, "train main")]
    expected = max(size for size in sizes if size <= 0.8 * sizes[-1])
    assert earlier.inputs.model.base.attributes.get("size") == last["stability"]["earlier_size"] == expected
    assert (model.card.network.kind, model.card.descriptor.kind) == ("diabatic", "inverse-distance")


def test_learned_populations_are_those_of_the_reference(study, run):
    production = study.outputs.ensemble.creator
    starts = production.outputs.sampled_conditions.read()
    reference = MorsePotential(starts.molecule, 2, 0.15)
    exact = populations(run(reference, starts, **{**production.inputs.settings.get_dict(), "seed": 0})).populations
    learned = study.outputs.populations.get_array("populations")[0]
    assert exact[1, -1] < 0.7 and abs(learned - exact).max() < 0.12


def test_every_output_traces_back_to_the_structure(study):
    structure = study.inputs.structures.isomer_0000
    # Only through calculations: a link through the workchain would connect anything.
    derived = traverse_graph([structure.pk], links_forward=[LinkType.INPUT_CALC, LinkType.CREATE])["nodes"]
    outputs = study.base.links.get_outgoing(link_type=LinkType.RETURN).all()
    assert len(outputs) > 15
    assert [link.link_label for link in outputs if link.node.pk not in derived] == []


def test_each_frame_knows_its_origin_and_parts_are_stored_once(study):
    [frames] = study.outputs.dataset.frames()
    assert len(set(frames.keys())) == len(frames)
    sampled = frames[frames.origins["reason"] == b"uncertain_current"]
    origin, ensembles = sampled.origins[0], jobs_of(study, "surface hopping") + jobs_of(study, "gap driven")
    endings = []
    for job in ensembles:
        with job.outputs.ensemble.open() as ensemble:
            if ensemble.iteration == origin["iteration"]:
                endings += list(ensemble.endings[ensemble.endings["trajectory"] == origin["trajectory"]])
    [ending] = endings
    assert ending["step"] == origin["step"] and (ending["positions"] == sampled.positions[0]).all()

    def stored(node):
        return {node.base.repository.get_object(name).key for name in node.filenames}

    assert stored(jobs_of(study, "labels")[0].outputs.dataset) < stored(study.outputs.dataset)


def test_the_report_is_whole_by_itself_and_keeps_text_as_text(msml, result, tmp_path):
    page = Path(result["report"]).read_text()
    assert re.findall(r'<h2 id="(\w+)"', page) == [
        *("trust", "stability", "populations", "products", "hops", "spectrum", "modes"),
        *("convergence", "errors", "provenance"),
    ]
    assert not re.findall(r'(?:src|href)="(?!data:)|<script|<b>', page) and "toy &lt;b&gt;study" in page
    again = msml("report", "toy <b>study</b>", "-o", tmp_path / "again.html")
    assert Path(again["report"]).read_text() == page


def test_a_study_ends_with_its_kinetics_and_the_five_steps_to_its_decay_modes(result, study):
    """The Morse states differ in the lengths of their bonds, and so do their energies."""
    assert result["populations"] == study.outputs.kinetics.read()["populations"]
    first = result["modes"][0]
    assert first["significant"] and first["kind"] in ("bond", "distance") and first["at_hops"] > first["at_start"]
    assert study.outputs.decay_modes.base.attributes.get("leading_modes") == [first["name"]]
    steps, node = [], study.outputs.decay_modes
    while "findings" in node.creator.inputs:
        steps.append(node.base.attributes.get("step"))
        node = node.creator.inputs.findings
    assert steps[::-1] == ["coulomb_matrix", "hotspots", "decay_pairs", "decay_coordinates", "decay_ranking"]
    assert node.creator.inputs.ensemble.pk == study.outputs.ensemble.pk


def test_an_ensemble_is_analysed_again_with_other_settings(msml, study, tmp_path):
    (tmp_path / "rules.yaml").write_text("kinetics:\n  Hop_Classes:\n    Long: {atoms: [0, 1], above: 0.5}\n")
    options = ["--settings", tmp_path / "rules.yaml", "--set=decay_modes.min_trajectories=5000"]
    result = msml("analyse", study.pk, *options, "-o", tmp_path / "page.html")
    assert len(result["populations"]) == 2 and len(result["populations"][0]) == len(result["time"])
    assert result["isomers"][0]["hops"][0]["classes"][0]["name"] == "Long"
    assert result["modes"] == [] and "Too little data" in result["mechanism"][0]
    assert "Too little data" in (tmp_path / "page.html").read_text()
    ensemble = study.outputs.ensemble.pk
    assert ensemble in [row["pk"] for row in msml("list", "ensembles", "--formula", "H2O")["ensembles"]]
    assert result["pk"] in msml("lineage", ensemble)["analyses"]
    assert msml("lineage", result["pk"])["ensemble"][0]["pk"] == ensemble
    wrong = "--set=kinetics.products.far={atoms: [0, 3], above: 2}"
    assert "names atom 3" in msml("analyse", study.pk, wrong, succeeds=False)["error"]


def test_a_spent_budget_gives_the_best_model_and_says_so(msml, folder):
    """Two isomers, three states, several rounds, broadening, and the paper's auxiliary model and cold starts."""
    (folder / "heavy.xyz").write_text(WATER.replace("0.33", "0.4"))
    settings = [
        "structures=[water.xyz, heavy.xyz]",
        "masses={1: 2.014}",
        "reference.states=3",
        "learning.gap_driven_trajectories=10",
        "training.network.kind=multi-state",
        "dynamics.initial_state=2",
        "learning={max_labels: 90, points_per_iteration: 40, max_rounds: 2, broaden_at: 0, warm_start: no}",
        "learning={threshold_floor: 0, threshold_deviations: 0.01, auxiliary_sees_forces: no, stop_factor: 1}",
    ]
    result = msml("run", folder / "toy.yaml", *BRIEF, *(f"--set={setting}" for setting in settings))
    study = orm.load_node(result["uuid"])
    assert not result["converged"] and study.exit_status == 410 and result["labels"] == 90
    assert "NOT converged: the budget of labels" in result["message"]
    assert "NOT converged" in Path(result["report"]).read_text()
    history = in_order(results_of(study)["history"])
    assert study.outputs.model.uuid == max(reversed(history), key=lambda row: row["certain"])["model"]
    assert "broadening" in history[0]["sampled"] and len(jobs_of(study, "surface hopping")) > len(history)
    assert all(job.inputs.settings["loss"]["force"] == 0 for job in jobs_of(study, "train auxiliary"))
    assert all("start" not in job.inputs for job in jobs_of(study, "train main"))
    assert study.outputs.populations.get_array("populations")[:, 2, 0].tolist() == [1, 1]
    assert study.outputs.dataset.frames()[0].molecule.masses[1] == 2.014
    assert (
        msml("dynamics", study.pk, "--structure", folder / "water.xyz", "--set=duration=1", "--set=time_step=0.05")[
            "model_converged"
        ]
        is False
    )


def test_certain_trajectories_are_enough_if_no_check_is_required(msml, folder, study):
    """Starts from the first study's dataset and model, with a bound that no model meets."""
    settings = [
        f"start={{dataset: {study.pk}, model: {study.pk}}}",
        "learning={max_iterations: 1, threshold_floor: 9, trust: {energy_mae: 1e-9, required: no}}",
        "learning.stability.enabled=no",
        "seed=1",
    ]
    result = msml("run", folder / "toy.yaml", *BRIEF, *(f"--set={setting}" for setting in settings))
    assert result["converged"] and "fails the trust check. Whether its populations are stable" in result["message"]
    assert result["labels"] == 6
    [training] = jobs_of(orm.load_node(result["uuid"]), "train main")
    assert training.inputs.start.pk == study.outputs.model.pk


def test_labels_that_keep_failing_stay_out_of_training_and_end_the_study(msml, tmp_path):
    """With only pi and pi* active, a sigma orbital takes over at many of this molecule's geometries."""
    settings = [
        "reference.active_space={electrons: 2, orbitals: 2, indices: [7, 8]}",
        "learning={initial_set: {max_points: 10}, points_per_iteration: 8, max_failed_labels: 0.01}",
        "dynamics={duration: 10, trajectories: 4}",
    ]
    arguments = [*BRIEF, *(f"--set={setting}" for setting in settings), "-o", tmp_path / "report.html"]
    result = msml("run", EXAMPLES / "methaniminium.yaml", *arguments)
    outputs = orm.load_node(result["uuid"]).outputs
    failing = [bool(row["failed"]) for row in in_order(results_of(orm.load_node(result["uuid"]))["history"])]
    assert outputs.summary["stopped_by"] == "failing_labels"
    assert list(pairwise(failing)).index((True, True)) == result["iterations"] - 3  # the next iteration is the last
    [good], [bad] = outputs.dataset.frames(), outputs.failed.frames()
    assert len(good) - 1 + len(bad) == result["labels"] and not set(good.keys()) & set(bad.keys())
    assert result["failing_regions"][0]["reason"] == "active space lost"
    assert "Where labelling failed" in (tmp_path / "report.html").read_text()
    msml("export", result["pk"], tmp_path / "minimum.molden")
    assert "[MO]" in (tmp_path / "minimum.molden").read_text()


def test_a_study_starts_from_a_composite_set_and_a_failed_job_ends_it_with_its_reason(msml, folder):
    window = "--set=dynamics.excitation_window.centre=90"
    composite = "--set=learning.initial_set.composite={wigner_points: 10, path_steps: 2, trajectories: 0}"
    (folder / "wide.xyz").write_text(WATER.replace("0.33", "0.45"))
    given = ["--set=products=water.xyz", "--set=crossing=wide.xyz"]
    assert "are for the composite set" in msml("run", folder / "toy.yaml", *given, succeeds=False)["error"]
    result = msml("run", folder / "toy.yaml", *BRIEF, window, composite, *given, succeeds=False)
    [training] = jobs_of(orm.load_node(result["uuid"]), "train main")
    sampled = {"minimum": 2, "wigner": 10, "product_wigner": 10, "interpolation": 4, "path_wigner": 12}
    assert training.inputs.dataset.base.attributes.get("reasons") == sampled
    assert "widen `excitation_window`" in result["error"]
    assert msml("status", result["pk"], succeeds=False)["state"] == "failed"
    page = Path(msml("report", result["pk"], "-o", folder / "failed.html")["report"]).read_text()
    assert "NOT converged" in page and "excitation_window" in page


def test_the_example_script_submits_the_example_study(code):

    done = subprocess.run([SCRIPTS / "verdi", "run", EXAMPLES / "methaniminium.py"], capture_output=True, text=True)
    [pk] = re.findall(r"Submitted (\d+)", done.stdout + done.stderr)
    # A busy daemon may confirm the kill too late for verdi, and still carry it out.
    subprocess.run([SCRIPTS / "verdi", "process", "kill", pk], capture_output=True)
    from_file = study_builder(read_yaml(EXAMPLES / "methaniminium.yaml"), EXAMPLES)
    assert orm.load_node(int(pk)).inputs.settings.get_dict() == from_file.settings.get_dict()
