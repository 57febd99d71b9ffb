"""Other programs' trajectories into the graph, and out again."""

import ase.io
from aiida import orm

from tests.engine.foreign_runs import Truth, write_newtonx


def test_trajectories_are_imported_with_their_files_and_exported(msml, tmp_path):
    truths = [Truth(), Truth(frames=9, hop=7, pace=2)]
    for number, truth in zip((2, 10), truths, strict=True):
        write_newtonx(tmp_path / "runs" / f"TRAJ{number}", truth)
    (tmp_path / "runs" / "TRAJ11").mkdir()
    nodes = orm.QueryBuilder().append(orm.FolderData).count()
    assert "TRAJ11" in msml("import", "trajectories", tmp_path / "runs", succeeds=False)["error"]
    assert orm.QueryBuilder().append(orm.FolderData).count() == nodes

    result = msml("import", "trajectories", tmp_path / "runs", "--skip-unreadable")
    assert (result["program"], result["outcomes"]) == ("Newton-X", {"completed": 1, "cut_off": 1})
    assert sorted(warning["trajectories"] for warning in result["warnings"]) == ["TRAJ10", "TRAJ11"]
    inputs = orm.load_node(result["uuid"]).creator.inputs
    assert inputs.files.get_object_content("TRAJ2/dyn.out") == (tmp_path / "runs/TRAJ2/RESULTS/dyn.out").read_text()
    assert tmp_path.name not in str(inputs.sources.get_list())

    msml("export", result["uuid"], tmp_path / "hops.xyz", "--hops")
    hops = ase.io.read(tmp_path / "hops.xyz", ":")
    assert [(hop.info["name"], hop.info["time"]) for hop in hops] == [("TRAJ2", 2.5), ("TRAJ10", 3.5)]
    assert ".xyz" in msml("export", result["uuid"], tmp_path / "hops.h5", "--hops", succeeds=False)["error"]
    msml("export", result["uuid"], tmp_path / "all.xyz")
    with orm.load_node(msml("import", "trajectories", tmp_path / "all.xyz")["uuid"]).open() as ensemble:
        for row, truth in enumerate(truths):
            truth.check(ensemble, row)


def test_the_frames_of_trajectories_are_a_dataset(msml, tmp_path):
    write_newtonx(tmp_path / "runs" / "TRAJ1", Truth())
    result = msml("import", "dataset", tmp_path / "runs")
    [frames] = orm.load_node(result["uuid"]).frames()
    assert (frames.origins["step"].tolist(), frames.n_states) == (list(range(13)), 2)
