"""Products, yields and hop geometries, on trajectories whose fate is planted."""

from dataclasses import replace

import numpy as np
import pytest
from ase import Atoms
from ase.build import molecule as known_molecule
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from aiida_msml.engine.analysis.findings import findings
from aiida_msml.engine.analysis.rules import RuleClasses, values_of
from aiida_msml.engine.analysis.species import Reactant
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.records.ensemble import Outcome
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.engine.settings.kinetics import Coordinate, KineticsSettings
from tests.engine.molecules import morse
from tests.engine.planted import (
    BY_TORSION,
    DIFLUOROETHENE,
    ETHENE,
    TORSION,
    alkene,
    isomerising,
    kinetics_of,
    planted,
    yields_of,
)

TRANS = "trans F2-C0=C1-F4"


def analysed(*arguments, settings=None, **options):
    kinetics = kinetics_of(planted(*arguments, **options), **(settings or {}))
    return kinetics["isomers"][0], " ".join(findings(kinetics, kinetics["isomers"][0])["products"])


def counts_of(isomer):
    return {name: found["count"] for name, found in yields_of(isomer).items()}


def classes_of(positions, **rules):
    classifier = RuleClasses(KineticsSettings.parse({"products": rules}).products)
    return [classifier.names[index] for index in classifier(positions)]


@given(st.integers(0, 10_000))
def test_coordinates_are_ases(seed):
    atoms = Atoms("C4", np.random.default_rng(seed).normal(size=(4, 3)))
    signed = (atoms.get_dihedral(0, 1, 2, 3) + 180) % 360 - 180
    for given_as, expected in (
        ({"atoms": [[0, 1], [2, 3]], "combine": "min"}, min(atoms.get_distance(0, 1), atoms.get_distance(2, 3))),
        ({"atoms": ["0", "1", "2"]}, atoms.get_angle(0, 1, 2)),
        ({"atoms": [0, 1, 2, 3]}, abs(signed)),
        ({"atoms": [0, 1, 2, 3], "dihedral": "signed"}, signed),
        ({"atoms": [0, 1, 2, 3], "dihedral": "folded"}, 90 - abs(90 - abs(signed))),
    ):
        assert values_of(Coordinate.parse(given_as), atoms.positions) == pytest.approx(expected, abs=1e-6)


def test_signed_ranges_go_round_and_overlapping_rules_are_shown_as_such():
    signed = {"atoms": TORSION, "dihedral": "signed"}
    found = classes_of(
        alkene([170, -170, -100, 100]),
        trans={**signed, "above": 150, "below": -150},
        anti={**signed, "above": 180, "below": 360},
    )
    assert found == ["trans", "anti and trans", "anti", "other"]


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ({"atoms": [0, 6], "below": 2}, "names atom 6, but C2H2F2 has the atoms 0 to 5"),
        ({"atoms": [0, 0], "below": 2}, "different ones"),
        ({"atoms": [], "below": 2}, "different ones"),
        ({"atoms": [[0, 1], [0, 1, 2]], "below": 2}, "equally many"),
        ({"atoms": "0-1", "below": 2}, "as a list"),
        ({"atoms": [0, 1]}, "has no range"),
        ({"atoms": [0, 1], "above": 2, "below": 1}, "is empty"),
        ({"atoms": [0, 1], "above": 120}, "between 0 and 50 Angstrom"),
        ({"atoms": TORSION, "above": -60, "below": 60}, "dihedral: signed"),
        ({"atoms": TORSION, "above": 60, "dihedral": "signed"}, "`above` and `below`"),
        ({"atoms": TORSION, "under": 60}, "no setting `products.p.0.under`"),
    ],
)
def test_a_rule_that_cannot_be_meant_is_refused(rule, cause):
    with pytest.raises(InputError, match=cause):
        KineticsSettings.parse({"products": {"p": rule}}).check(DIFLUOROETHENE, 2)


def test_a_yield_is_a_share_of_all_with_a_binomial_interval():
    decays, turns = np.repeat([20.0, 190, np.inf], [30, 4, 6]), np.arange(40) % 3 == 0
    isomer, said = analysed(decays, isomerising(decays, turns), settings={"products": BY_TORSION})
    found = yields_of(isomer, "rules")["trans"]
    assert found == yields_of(isomer)[TRANS] and (found["count"], found["least"], found["most"]) == (10, 0.25, 0.5)
    expected = [0.25, *stats.binomtest(10, 40).proportion_ci(method="wilson"), 1 / 3]
    assert [found["value"], found["lower"], found["upper"], found["of_settled"]["value"]] == pytest.approx(
        expected, 1e-3
    )
    assert "15.0 % are still excited and 10.0 % have had less than 30 fs" in said


def test_yields_stay_right_when_one_product_and_the_slow_trajectories_break():
    random, values, covered, dropped = np.random.default_rng(0), [], 0, []
    for _ in range(20):
        decays = 10 + random.exponential(15, 200)
        turns = decays > 10 + 15 * np.log(1 / 0.4)  # the slowest 40 %
        early = np.where(random.random(200) < 0.4, 18, np.inf)
        ends = np.minimum(
            np.where(decays > early, early, np.inf), np.where(turns & (random.random(200) < 0.6), decays + 40, np.inf)
        )
        found = yields_of(analysed(decays, isomerising(decays, turns, 160), ends=ends)[0])[TRANS]
        assert found["least"] <= turns.mean() <= found["most"]
        values.append(found["value"])
        covered += found["lower"] <= 0.4 <= found["upper"]
        dropped.append(turns[np.isinf(ends)].mean())
    assert np.mean(dropped) < 0.2 and np.mean(values) == pytest.approx(0.4, abs=0.025) and covered >= 18


def test_breaking_just_before_a_product_shows_is_within_the_worst_cases():
    decays, turns = np.full(40, 20.0), np.arange(40) < 20
    isomer, said = analysed(decays, isomerising(decays, turns), ends=np.where(np.arange(40) < 15, 16, np.inf))
    found = yields_of(isomer)[TRANS]
    assert (found["least"], found["value"], found["most"]) == (0.125, 0.2, 0.5) and "a yield can be off" in said


def test_a_product_that_always_breaks_is_no_sure_yield():
    decays, turns = np.full(40, 20.0), np.arange(40) < 10
    isomer, said = analysed(decays, isomerising(decays, turns), ends=np.where(turns, 100, np.inf))
    assert yields_of(isomer)[TRANS]["lower"] == 0 and f"became {TRANS} was then lost" in said
    assert isomer["products"]["bonding"]["lost_as"] == [{"name": TRANS, "count": 10}]


@pytest.mark.parametrize("outcome", [Outcome.RELAXED, Outcome.CUT_OFF])
def test_trajectories_that_stop_after_their_decay_have_yields_only_once_settled(outcome):
    decays, turns = 20 + 2.0 * np.arange(20), np.arange(20) % 4 == 0
    soon, said = analysed(decays, isomerising(decays, turns), ends=decays + 5, outcome=outcome)
    assert not soon["products"]["bonding"]["has_yields"] and "have not settled" in said
    later, _ = analysed(decays, isomerising(decays, turns), ends=decays + 40, outcome=outcome)
    assert counts_of(later) == {"reactant": 15, TRANS: 5}


def test_a_real_stop_after_the_settling_time_has_settled(run):
    ensemble = run(morse(), trajectories=12, duration=30, stop_after_ground_state=4)
    [isomer] = kinetics_of(ensemble, settling_time=4)["isomers"]
    assert sum(counts_of(isomer).values()) == isomer["outcomes"]["relaxed"] > 0


def test_a_stop_at_a_small_gap_is_a_hop_but_gives_no_product(run):
    [isomer] = kinetics_of(run(morse(), trajectories=12, duration=30, decay_gap=0.5))["isomers"]
    [hops] = isomer["hops"]
    assert hops["trajectories"] == isomer["outcomes"]["decayed"] and 0.2 < hops["gap"]["mean"] < 0.5
    assert not isomer["products"]["bonding"]["has_yields"]


def test_turning_back_lowers_the_yield_and_is_pointed_out():
    decays = np.full(40, 20.0)
    positions = isomerising(decays, np.arange(40) < 30)
    positions[:20, 60:] = alkene(0)
    isomer, said = analysed(decays, positions)
    assert counts_of(isomer)[TRANS] == 10 and "as high as 0.750" in said and "not final" not in said


def test_a_product_that_still_forms_at_the_end_is_pointed_out():
    decays = np.full(40, 20.0)
    positions = isomerising(decays, decays < 0)
    positions[:10, 85:] = alkene(180)
    assert f"population of {TRANS} still rose by 0.250 after 150 fs" in analysed(decays, positions)[1]


@pytest.mark.parametrize(
    ("molecule", "products"),
    [
        (ETHENE, {"reactant": 4}),
        (Molecule((6, 6, 9, 1, 1, 1)), {"reactant": 4}),
        (replace(ETHENE, masses=(12, 12, 2.014, 1.008, 2.014, 1.008)), {"trans H2-C0=C1-H4": 4}),
    ],
)
def test_a_turn_is_a_product_only_between_ends_with_different_substituents(molecule, products):
    decays = np.full(4, 20.0)
    assert counts_of(analysed(decays, isomerising(decays, decays > 0, 80, molecule), molecule)[0]) == products


def test_equivalent_atoms_give_one_product_and_vibrations_none():
    random, decays = np.random.default_rng(0), np.full(9, 10.0)
    positions = alkene(np.zeros((9, 60)), ETHENE)
    for row, hydrogen in enumerate((2, 3, 5)):
        positions[row, 20:, hydrogen, 2] += 5
    positions[3, 20:, 2], positions[4, 20:, 4] = [1.33, 0, 1.1], [0, 0, 1.1]  # each moves to the other carbon
    positions[5, 20:, [2, 4]] = positions[5, 20:, [4, 2]]  # two change places
    positions[6, 20:, [2, 3]] = np.array([[0, 0, 5], [0, 0.7, 5]])[:, None]
    positions[7, 20::3, 2] *= 1.5  # a hot bond
    positions[8, [30, 31, 59], 2] *= 2  # and one that is over the limit for a moment
    isomer, _ = analysed(decays, positions + random.normal(0, 0.01, positions.shape), ETHENE)
    assert counts_of(isomer) == {
        "C2H3 + H: C0-H2 broken": 3,
        "reactant": 3,
        "C0-H2 broken, C1-H2 formed": 2,
        "C2H2 + H2: C0-H2 and C0-H3 broken, H2-H3 formed": 1,
    }


@pytest.mark.parametrize(
    "name", ["isobutene", "trans-butane", "CH3CHO", "C3H4_D2d", "butadiene", "CH3CN", "C6H6", "C5H5N"]
)
def test_molecules_without_cis_and_trans_isomers_have_none(name):
    atoms = known_molecule(name)
    reactant = Reactant(Molecule(tuple(atoms.numbers)), atoms.positions[None])
    assert not reactant.double_bonds


def test_atoms_that_were_counted_from_1_are_pointed_out():
    decays = np.full(2, 10.0)
    ensemble = planted(decays, isomerising(decays, decays > 0, 80))
    kinetics = kinetics_of(ensemble, products={"cis": {"atoms": [3, 1, 2, 5], "below": 90}}, hop_classes=BY_TORSION)
    said = " ".join(findings(kinetics, kinetics["isomers"][0])["products"])
    assert "measure H3-C1-F2-H5, F2-C0-C1-F4. The atoms H3-C1-F2-H5 are not bonded in a row" in said


def test_each_isomer_has_its_own_results_and_two_trajectories_suffice():
    decays = np.array([20.0, 60])
    positions = isomerising(decays, [True, False])
    positions[1] = alkene(180 - values_of(Coordinate(atoms=TORSION), positions[1]))
    kinetics = kinetics_of(planted(decays, positions, isomer=[0, 1]))
    assert [isomer["half_life"]["value"] for isomer in kinetics["isomers"]] == [20, 60]
    assert [counts_of(isomer) for isomer in kinetics["isomers"]] == [{TRANS: 1}, {"reactant": 1}]
    assert len({isomer["products"]["bonding"]["products"][0]["key"] for isomer in kinetics["isomers"]}) == 1
    assert "no error bars" in findings(kinetics, kinetics["isomers"][0])["decay"][-1]
    assert kinetics["populations"][1][15] == 0.5


@pytest.mark.parametrize(("molecule", "kind"), [(DIFLUOROETHENE, "absolute"), (ETHENE, "folded")])
def test_hops_are_mapped_over_what_moved(molecule, kind):
    random, decays = np.random.default_rng(0), np.full(40, 20.0)
    positions = isomerising(decays, decays > 0, 40, molecule) + random.normal(0, 0.02, (40, 21, 6, 3))
    positions[:, 5:, [1, 4, 5], 0] += 0.2
    [hops] = analysed(decays, positions, molecule)[0]["hops"]
    twist, stretch = hops["map"]["axes"]
    assert twist["coordinate"]["dihedral"] == kind and np.mean(twist["hops"]) == pytest.approx(90, abs=3)
    assert stretch["title"] == "C0-C1 (Angstrom)" and np.mean(stretch["hops"]) == pytest.approx(1.53, abs=0.02)


def test_fulvenes_hop_classes_are_those_of_the_reference_data(reference_data):
    mlatom = np.load(reference_data / "fulvene" / "fulvene_lzbl.npz")
    twist = {"atoms": [[ring, 0, 5, hydrogen] for ring in (1, 4) for hydrogen in (10, 11)], "dihedral": "folded"}
    found = classes_of(
        mlatom["hop_positions"][mlatom["hop_to"] == 0],
        planar={**twist, "below": 30},
        stretched=[{**twist, "above": 30}, {"atoms": [0, 5], "above": 1.55}],
        shrunk=[{**twist, "above": 30}, {"atoms": [0, 5], "below": 1.55}],
    )
    shares = [100 * found.count(name) / len(found) for name in ("planar", "stretched", "shrunk")]
    assert shares == pytest.approx([95.4, 3.2, 1.4], abs=0.05)
    reactant = Reactant(Molecule(tuple(mlatom["numbers"])), mlatom["initial_positions"])
    assert not reactant.double_bonds  # those of the ring cannot turn, and C=CH2 has no isomers
