"""`msml path` on the Morse toy."""

import csv

import numpy as np
import pytest
from aiida import orm

from aiida_msml.engine.geometry import pair_distances
from tests.engine.molecules import WATER_POSITIONS

MORSE = ("--set", "reference.method=morse")


@pytest.fixture(scope="module")
def scan(msml, folder):
    along = ("--along", "0-1", 0.9, 1.4, 4, "--along", "1,0,2", 40, 70, 3)
    return msml("path", "scan", folder / "water.xyz", *along, *MORSE)


def test_a_scan_is_relabelled_and_both_levels_are_plotted(msml, scan, tmp_path):
    other = msml("label", scan["pk"], "--set", "method=morse", "--set", "coupling=0.3")
    msml("path", "plot", scan["pk"], other["pk"], "-o", tmp_path / "both.csv")
    with (tmp_path / "both.csv").open() as text:
        header, *rows = csv.reader(text)
    assert header[:3] == ["O0-H1 (Angstrom)", "H1-O0-H2 (degrees)", "E0 at Morse(2 states, coupling 0.1 eV) (eV)"]
    table, [frames] = np.array(rows, dtype=float), orm.load_node(scan["pk"]).frames()
    assert table[:, 0] == pytest.approx(pair_distances(frames.positions)[:, 0], abs=1e-4)
    # Both levels have the same diabats, so their squared gaps differ by 4 (0.3^2 - 0.1^2).
    assert (table[:, 5] - table[:, 4]) ** 2 - (table[:, 3] - table[:, 2]) ** 2 == pytest.approx(0.32)

    msml("path", "plot", scan["pk"], other["pk"], "-o", tmp_path / "both.svg")
    assert "S1, Morse(2 states, coupling 0.3 eV)" in (tmp_path / "both.svg").read_text()
    assert "is no path" in msml("path", "plot", other["pk"], "-o", tmp_path / "x.png", succeeds=False)["error"]


def test_a_path_that_is_cut_short_fails_and_keeps_its_points(msml, scan, tmp_path):
    result = msml("path", "mep", scan["pk"], "--frame", 0, *MORSE, "--set", "mep.max_points=3", succeeds=False)
    assert "has not ended after 3 points" in result["error"] and result["size"] == 3
    assert msml("status", result["pk"])["state"] == "finished, not converged"
    assert msml("path", "plot", result["pk"], "-o", tmp_path / "path.png")["points"] == 3


def test_a_minimum_on_a_model_is_near_that_of_its_reference(msml, folder, study):
    found = msml("path", "minimum", folder / "water.xyz", "--model", study.pk, "--state", 0)
    [frames] = orm.load_node(found["pk"]).frames()
    assert pair_distances(frames.positions[0]) == pytest.approx(pair_distances(WATER_POSITIONS), abs=0.1)


def test_bad_paths_are_refused_before_submission(msml, scan):
    before = orm.QueryBuilder().append(orm.WorkChainNode).count()
    for arguments, cause in (
        (("crossing", scan["pk"]), "set `frame`"),
        (("minimum", scan["pk"], "--frame", 0, "--state", 2), "There is no state 2"),
        (("scan", scan["pk"], "--frame", 0, "--along", "0-H", 1, 2, 3), "scan.coordinates.0.atoms.1"),
    ):
        assert cause in msml("path", *arguments, *MORSE, succeeds=False)["error"]
    assert orm.QueryBuilder().append(orm.WorkChainNode).count() == before
