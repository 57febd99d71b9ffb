"""`msml list`, `msml lineage` and the functions behind them, on the toy study's graph."""

import ase.io
import numpy as np
import pytest
from aiida import orm
from aiida.common import LinkType
from aiida.engine import run_get_node
from aiida.manage.caching import enable_caching
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from aiida_msml import queries
from aiida_msml.calculations.datasets import joined
from aiida_msml.calculations.inputs import in_order
from aiida_msml.cli import main
from aiida_msml.data_types import DatasetData, EnsembleData, ModelData
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.queries.criteria import parse_formula
from aiida_msml.queries.jobs import covered
from aiida_msml.workchains.lookup import family_of, results_of
from tests.engine.planted import isomerising, planted_file
from tests.platform.test_dataset_parts import block


def pks(found):
    return {item["pk"] if isinstance(item, dict) else item.pk for item in found}


@pytest.fixture(scope="module")
def jobs(study):
    """By label, oldest first."""
    found = {}
    for job in sorted(family_of(study), key=lambda job: job.pk):
        if isinstance(job, orm.CalcJobNode):
            found.setdefault(job.label, []).append(job)
    return found


@given(st.lists(st.sampled_from([1, 6, 7, 8, 17, 27]), min_size=2, max_size=9), st.sampled_from(["", " ", "-", "="]))
def test_a_formula_may_have_its_atoms_in_any_order(numbers, bond):
    molecule = Molecule(tuple(numbers))
    assert parse_formula(bond.join(molecule.symbols)) == (molecule.formula, None)


def test_formulas_as_chemists_write_them():
    written = {"(CH3)2CO": "C3H6O", "C₆H₆": "C6H6", "ch3cl": "CH3Cl", "CLH": "HCl", "CO": "CO", "Co2": "Co2"}
    assert {text: parse_formula(text)[0] for text in written} == written
    assert parse_formula("H2C=NH2+") == ("CH4N", 1) and parse_formula("[SO4]--") == ("O4S", -2)
    for text in ("co2", "%", "H_O", "Xx", "C(H", "C0", "", "C" * 999):
        with pytest.raises(InputError, match="formula"):
            parse_formula(text)


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(0, 5))))
def test_time_that_jobs_share_counts_once(spans):
    seconds = {second for start, length in spans for second in range(start, start + length)}
    assert covered((start, start + length) for start, length in spans) == len(seconds)


def test_the_list_has_a_studys_results_and_on_request_its_steps(msml, study, jobs):
    made = {node.pk for own in jobs.values() for job in own for node in job.base.links.get_outgoing().all_nodes()}
    model, dataset = study.outputs.model, study.outputs.dataset
    listed, everything = msml("list"), msml("list", "--all")
    assert pks(listed["models"]) & made == {model.pk} and dataset.pk in pks(listed["datasets"])
    assert not pks(listed["datasets"]) & (made | {study.outputs.failed.pk})
    assert len(pks(everything["models"]) & made) == 2 * len(jobs["train main"])
    holds = {row["pk"]: row["holds"] for row in everything["datasets"]}
    labelling = jobs["labels"][0]
    nodes = (labelling.inputs.geometries, labelling.outputs.dataset, labelling.outputs.failed)
    assert [holds[node.pk] for node in nodes] == ["geometries", "labels", "failed frames"]
    error = model.base.attributes.get("errors")["gap"]
    assert model.pk in pks(msml("list", "--level", "MORSE", "--states", 2, "--max-gap-mae", error)["models"])
    assert model.pk not in pks(queries.find_models(max_gap_mae=0.99 * error))
    assert "Only models" in msml("list", "datasets", "--max-gap-mae", 1, succeeds=False)["error"]


def test_one_molecule_of_a_node_must_meet_all_criteria_and_text_stays_text(code):
    ion = Molecule((15, 1, 1, 1, 1), charge=1)
    both = [block(2, ion, 3, "HF_x/6-31G*"), block(2, Molecule((1, 35)), 2, "100% guess")]
    node = DatasetData.from_frames(both).store()
    for criteria in (("PH4+", "hf_x", 3), ("H4P", None, None), ("BrH", "100%", 2), (None, "6-31g*", None)):
        assert node.pk in pks(queries.find_datasets(*criteria)), criteria
    for criteria in (("PH4-",), ("PH4", None, 2), ("HBr", "HF_x"), (None, "6-31G"), (None, "1%s"), (None, "H__x")):
        assert node.pk not in pks(queries.find_datasets(*criteria)), criteria


def test_predictions_never_pass_for_labels(study, jobs):
    predicted = [jobs["train main"][0].outputs.predictions, *(job.outputs.dataset for job in jobs["predictions"])]
    mixed = joined(study.outputs.dataset, predicted[-1])
    mixed.label = "labels and predictions"
    found = pks(queries.find_datasets(intermediate=True))
    assert not found & pks([*predicted, mixed]) and found >= pks(job.outputs.dataset for job in jobs["labels"])
    assert [queries.frame_origin(mixed, index)["holds"] for index in (0, mixed.size - 1)] == ["labels", "predictions"]


def test_a_stand_ins_labels_are_labels_and_lead_back_through_a_split_to_their_file(msml, study, jobs, tmp_path):
    msml("export", jobs["labels"][0].inputs.geometries.pk, path := tmp_path / "geometries.xyz")
    result = msml("label", path, "--set=method=model", f"--set=model={study.outputs.model.pk}", "--jobs=2", "--cores=1")
    assert result["pk"] in pks(queries.find_datasets(level="model"))
    first, last = (msml("lineage", result["pk"], "--frame", index) for index in (0, result["size"] - 1))
    assert first["job"] != last["job"] and first["holds"] == "labels" and last["file"] == "geometries.xyz"


def test_a_frame_names_its_trajectory_model_and_job(msml, study, jobs, tmp_path):
    msml("export", study.pk, tmp_path / "all.xyz")
    exported = ase.io.read(tmp_path / "all.xyz", ":")
    last_of_each_reason = {atoms.info["reason"]: index for index, atoms in enumerate(exported)}
    assert {"minimum", "wigner", "trust_random"} < last_of_each_reason.keys()
    for reason, index in last_of_each_reason.items():
        origin, atoms = msml("lineage", study.pk, "--frame", index), exported[index]
        assert origin["reason"] == reason and origin["why"] and origin["computer"] == "localhost"
        [labelled] = orm.load_node(origin["job"]).outputs.dataset.frames()
        assert abs(labelled.positions - atoms.positions).max(axis=(1, 2)).min() < 1e-6
        if reason in ("minimum", "wigner"):
            assert origin["model"] is None and origin["trajectory"] is None
            continue
        assert origin["model"] == jobs["train main"][origin["iteration"] - 1].outputs.model.pk
        with orm.load_node(origin["ensemble"]).open() as ensemble:
            [row] = np.flatnonzero(ensemble.endings["trajectory"] == origin["trajectory"])
            stored = ensemble.positions[int(row), origin["step"] // ensemble.stride]
            assert abs(stored - atoms.positions).max() < (0.3 if origin["step"] % ensemble.stride else 1e-4)

    ase.io.write(path := tmp_path / "one.xyz", exported[index], format="xyz")
    assert msml("lineage", study.pk, "--geometry", path) == origin
    exported[index].positions[0, 0] += 0.002
    with pytest.raises(InputError, match=f"nearest, frame {index},"):
        queries.frame_origin(study.outputs.dataset, orm.StructureData(ase=exported[index]))
    assert "no frame" in msml("lineage", study.pk, "--frame", len(exported), succeeds=False)["error"]


def test_a_models_lineage_has_its_data_warm_starts_and_ensembles(msml, study, jobs):
    trained = [job.outputs.model for job in jobs["train main"]]
    found = msml("lineage", trained[-1].pk)
    assert [row["pk"] for row in found["warm_starts"]] == [model.pk for model in trained[-2::-1]]
    assert found["iteration"] == len(trained) and found["from"].split()[1] == str(study.pk)
    assert pks(found["trained_on"]) == {jobs["train main"][-1].inputs.dataset.pk}
    for role, port in (("main", "model"), ("auxiliary", "auxiliary_model")):
        used = {row["pk"]: (row["role"], row["purpose"]) for row in queries.ensembles_using(study.outputs[port])}
        assert used[study.outputs.ensemble.pk] == (role, "production") and (role, "surface hopping") in used.values()
    ensemble = msml("lineage", study.outputs.ensemble.pk)
    assert pks(ensemble["jobs"]) == pks(jobs["production"]) and study.outputs.model.pk in pks(ensemble["models"])
    [source] = msml("lineage", study.outputs.dataset.pk)["sources"]
    assert (source["batches"], source["frames"]) == (len(jobs["labels"]) + 1, study.outputs.dataset.size)
    assert "no lineage" in msml("lineage", study.outputs.thresholds.pk, succeeds=False)["error"]


def test_the_members_of_a_committee_are_in_the_lineage_of_what_they_ran(code):
    job, links = orm.CalcJobNode(), {"model": ModelData(), "committee__n0000": ModelData()}
    for port, model in links.items():
        model.base.attributes.set_many({"systems": [], "states": 2})
        job.base.links.add_incoming(model.store(), LinkType.INPUT_CALC, port)
    job.set_process_label("EnsembleCalculation")
    job.store()
    ensemble = EnsembleData.from_bytes(planted_file([1.0], isomerising(np.ones(1), np.ones(1, bool), 20)).getvalue())
    candidates = DatasetData.from_frames([block(1, states=0)])
    for port, node in (("ensemble", ensemble), ("candidates", candidates)):
        node.base.links.add_incoming(job, LinkType.CREATE, port)
        node.store()
    job.seal()
    first, member = (model.pk for model in links.values())
    roles = {row["pk"]: row["role"] for row in queries.lineage(ensemble)["models"]}
    origin = queries.frame_origin(candidates, 0)
    assert roles == {first: "main", member: "committee"} and (origin["model"], origin["committee"]) == (first, [member])


def test_a_studys_history_and_time_are_tables(msml, study, jobs):
    found, rows = msml("lineage", study.pk), in_order(results_of(study)["history"])
    expected = [(row["labels"], orm.load_node(row["model"]).pk) for row in rows]
    assert [(row["labels"], row["model"]) for row in found["history"]] == expected
    time = {row["stage"]: row for row in found["time"]}
    summaries = [job.outputs.summary for own in jobs.values() for job in own]
    core_seconds = sum(summary["seconds"] * summary["environment"]["cores"] for summary in summaries)
    assert time["total"]["core_hours"] * 3600 == pytest.approx(core_seconds)
    assert time["training"]["jobs"] == 2 * len(rows) and time["labelling"]["jobs"] == len(jobs["labels"])
    elapsed = (study.outputs.populations.ctime - study.ctime).total_seconds()
    assert max(summary["seconds"] for summary in summaries) < time["total"]["wall_hours"] * 3600 < elapsed
    lines = CliRunner().invoke(main, ["lineage", str(study.pk)]).stdout.partition("time:\n")[2].splitlines()
    assert lines[0].split()[:2] == ["stage", "jobs"] and len({len(line) for line in lines}) == 1


def test_failed_and_cached_jobs_are_counted_apart(jobs):
    def repeat(job, **changes):
        builder = job.get_builder_restart()
        builder.update(changes)
        return run_get_node(builder).node

    failed = repeat(jobs["labels"][0], engine_version=orm.Str("0"))
    assert failed.exit_status == 310 and "needs aiida-msml 0" in failed.exit_message
    assert "dataset" not in failed.outputs and not failed.base.caching.is_valid_cache
    total = queries.compute_time(failed)[-1]
    assert (total["failed"], total["core_hours"]) == (1, 0) and total["failed_core_hours"] > 0
    again = repeat(jobs["labels"][0], parent_folder=failed.outputs.remote_folder)
    origin = queries.frame_origin(again.outputs.dataset, 0)
    assert origin["restarts"] == 1 and [row["state"] for row in origin["attempts"]] == ["failed", "finished"]

    with enable_caching():
        cached = repeat(again)
    cached.base.extras.clear()  # as an archive leaves it
    total = queries.compute_time(cached)[-1]
    assert (total["cached"], total["jobs"], total["core_hours"]) == (1, 0, 0)
