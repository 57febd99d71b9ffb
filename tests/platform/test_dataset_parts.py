"""Joins that read no part must still describe, order and keep their frames."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from aiida import orm
from aiida.engine import run_get_node
from aiida.orm.nodes.caching import NodeCaching
from hypothesis import given, settings
from hypothesis import strategies as st

from aiida_msml.calculations import LabelCalculation
from aiida_msml.calculations.datasets import joined
from aiida_msml.data_types import DatasetData
from aiida_msml.data_types.dataset import EXCERPT_FRAMES
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.records.frames import Frames, join_frames, make_origins, read_dataset
from aiida_msml.engine.records.molecule import Molecule

pytestmark = pytest.mark.usefixtures("code")

TELLANE = Molecule((52, 1, 1))
MOLECULES = [TELLANE, replace(TELLANE, masses=(32, 2, 2)), Molecule((1, 17))]
BLOCKS = st.tuples(st.integers(0, 3), st.sampled_from(MOLECULES), st.integers(0, 2), st.sampled_from("AB"))


def block(count, molecule=TELLANE, states=2, level="A", seed=0):
    rng, shape = np.random.default_rng(seed), (molecule.n_atoms, 3)
    origins = make_origins(count, f"reason {seed % 2}", seed)
    energies, forces = rng.random((count, states)), rng.random((count, states, *shape))
    return Frames(molecule, rng.random((count, *shape)), energies, forces, origins, level)


@settings(max_examples=12)
@given(st.lists(st.lists(BLOCKS, max_size=3), min_size=1, max_size=3), st.booleans())
def test_a_join_is_what_one_file_of_its_frames_would_be(parts, stored):
    seeds = iter(range(9))
    parts = [[block(*drawn, seed=next(seeds)) for drawn in part] for part in parts]
    nodes = [DatasetData.from_frames(part) for part in parts]
    join = DatasetData.from_parts_of([node.store() for node in nodes] if stored else nodes)
    expected = join_frames(frames for part in parts for frames in part)
    whole = DatasetData.from_frames(expected).base.attributes.all
    assert {name: join.base.attributes.get(name) for name in whole} == whole
    assert [system["size"] for system in whole["systems"]] == list(map(len, expected))
    numbered = {first + row: key for _, first, part in join.numbered_blocks() for row, key in enumerate(part.keys())}
    assert numbered == dict(enumerate(key for frames in expected for key in frames.keys()))  # noqa: SIM118


def test_a_stored_join_holds_the_very_files_of_its_inputs_even_of_older_ones():
    first, second = (DatasetData.from_frames([block(2, seed=seed)]) for seed in (1, 2))
    first.base.attributes.delete("layouts")
    join = orm.load_node(joined(first, second).pk)
    assert [stream.read() for stream in join.streams()] == [
        s.read() for node in (first, second) for s in node.streams()
    ]
    assert join.size == len(join.clone().frames()[0]) == 4
    assert join.base.caching.get_hash() == NodeCaching(join).compute_hash()
    assert join.base.caching.get_hash() == DatasetData.from_parts_of([first, second]).store().base.caching.get_hash()


def test_a_job_uploads_all_parts_as_one_file_that_a_restart_would_recognise(code, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    blocks = [block(2, seed=1), block(1, MOLECULES[2]), block(3, seed=2)]
    geometries = joined(*(DatasetData.from_frames([frames]) for frames in blocks))
    inputs = {"code": code, "geometries": geometries, "settings": {"reference": {"method": "morse"}}}
    jobs = [run_get_node(LabelCalculation, **inputs, metadata={"dry_run": True}).node for _ in range(2)]
    [first], [second] = (Path(job.dry_run_info["folder"]).glob("in_*") for job in jobs)
    assert first.read_bytes() == second.read_bytes() and first.name not in jobs[0].base.repository.list_object_names()
    np.testing.assert_equal([frames.arrays() for frames in read_dataset(first)], [frames.arrays() for frames in blocks])


def test_a_check_sees_every_system_and_refuses_only_what_the_whole_fails():
    many, few, other = (
        DatasetData.from_frames([frames]) for frames in (block(EXCERPT_FRAMES), block(2), block(1, level="B"))
    )
    seen = []

    def needs(count):
        def check(dataset):
            seen.append([len(frames) for frames in dataset])
            if len(dataset[0]) < count:
                raise InputError("too few")

        return check

    dataset = DatasetData.from_parts_of([DatasetData.from_parts_of([many, other, few]), few])
    dataset.check_with(needs(1))
    assert seen == [[EXCERPT_FRAMES, 1]]
    dataset.check_with(needs(EXCERPT_FRAMES + 4))
    with pytest.raises(InputError, match="too few"):
        dataset.check_with(needs(EXCERPT_FRAMES + 5))
