"""Wigner samples from Molden files, and other programs' initial conditions."""

import io
import tarfile

import ase.io
import numpy as np
import pytest
from ase import Atoms, units

from aiida_msml.engine.errors import InputError
from aiida_msml.engine.formats import pyrai2md_conditions as reader
from aiida_msml.engine.importing.starts import read_conditions, read_modes
from aiida_msml.engine.sampling.wigner import sample_wigner
from aiida_msml.engine.settings.dynamics import WignerSettings
from tests.engine.molecules import WATER, water_modes
from tests.engine.start_files import Springs, pyrai2md_conditions

DEUTERIUM = 2.0141
STYLES = [("cartesian", 2), ("weighted", 2), ("unnormalised", 4)]
HARMONIC = WignerSettings(frequency_floor=1)


def modes_from(folder, text, **options):
    (path := folder / "freq.molden").write_text(text)
    return read_modes(path, options)[0]


def kinetic_energy(masses, velocities):
    return (np.array(masses)[:, None] * (velocities / units.fs) ** 2).sum(axis=(1, 2)).mean() / 2


def assert_samples_fit(modes, field):
    """The force field's own Hessian judges the samples, which hold half the zero-point energy as potential energy."""
    positions, velocities = sample_wigner(modes, HARMONIC, np.arange(count := 1500))
    steps, half = positions - field.atoms.positions, field.quanta.sum() / 4
    error = 4 * np.sqrt(2 / count * (field.quanta**2).sum()) / 4 + 0.005 * half
    flat = steps.reshape(count, -1)
    assert ((flat @ field.hessian) * flat).sum(axis=1).mean() / 2 == pytest.approx(half, abs=error)
    assert kinetic_energy(field.masses, velocities) == pytest.approx(half, abs=error)
    np.testing.assert_allclose(field.masses @ velocities, 0, atol=1e-4)
    for i, j in field.bonds:
        lengths, length = np.linalg.norm(positions[:, i] - positions[:, j], axis=1), field.atoms.get_distance(i, j)
        assert lengths.std() == pytest.approx(np.sqrt(field.bond_variance(i, j)), rel=0.08)
        assert -0.005 < lengths.mean() - length < 0.04  # sideways motion lengthens a bond a little


@pytest.mark.parametrize(("style", "decimals"), STYLES)
@pytest.mark.parametrize(
    ("name", "masses", "zero_modes"),
    [
        ("trans-butane", {}, False),
        ("CH3OH", {}, True),
        ("CH3OH", {3: DEUTERIUM}, "blank"),
        ("CO2", {}, True),
        ("HCN", {2: DEUTERIUM}, False),
        ("HCl", {}, False),
    ],
)
def test_samples_have_the_bond_lengths_and_zero_point_energy(tmp_path, name, masses, zero_modes, style, decimals):
    field = Springs(name, masses)
    modes = modes_from(tmp_path, field.molden(style, decimals, zero_modes), masses=masses)
    assert len(modes.frequencies) == 3 * len(field.atoms) - (6 if name in ("trans-butane", "CH3OH") else 5)
    assert_samples_fit(modes, field)


@pytest.mark.parametrize(("style", "decimals"), STYLES)
@pytest.mark.parametrize(("name", "atoms"), [("H2O", [1, 2]), ("HCl", [1]), ("trans-butane", [7]), ("H2", [0])])
def test_unstated_deuterium_is_found(tmp_path, name, atoms, style, decimals):
    text = Springs(name, dict.fromkeys(atoms, DEUTERIUM)).molden(style, decimals)
    with pytest.raises(InputError, match="`" + " ".join(f"--mass {atom}=2.0141" for atom in atoms) + "`"):
        modes_from(tmp_path, text)


def test_modes_of_the_commonest_isotopes_give_those_of_others(tmp_path):
    masses = {0: 13.00335, 3: DEUTERIUM}
    modes, field = modes_from(tmp_path, Springs("CH3OH").molden(), masses=masses), Springs("CH3OH", masses)
    np.testing.assert_allclose(modes.frequencies, field.quanta[6:] / units.invcm, rtol=0.01)
    assert_samples_fit(modes, field)


def test_the_file_of_openmolcas(reference_data):
    path = reference_data / "formats/pyrai2md/atod.freq.molden"
    modes, notes = read_modes(path, {})
    lines = path.read_text().splitlines()
    frequencies, reduced_masses = np.array(lines[4:52], float), np.array(lines[1036:1084], float)
    # The file's own reduced masses, which the reader does not use.
    found = 1 / (modes.modes**2 / np.array(modes.molecule.masses)[:, None]).sum(axis=(1, 2))
    np.testing.assert_allclose(found, reduced_masses, rtol=1e-3)
    positions, velocities = sample_wigner(modes, HARMONIC, np.arange(1000))
    assert kinetic_energy(modes.molecule.masses, velocities) == pytest.approx(frequencies.sum() * units.invcm / 4, 0.03)
    hydrogens = positions[:, np.array(modes.molecule.numbers) == 1, None]
    bonds = np.linalg.norm(hydrogens - positions[:, None, np.array(modes.molecule.numbers) != 1], axis=-1).min(axis=2)
    assert 1.08 < bonds.mean() < 1.12 and 0.07 < bonds.std() < 0.08 and "Cartesian" in notes[1]


TEXT = Springs("H2O").molden(decimals=5)


def test_molden_files_as_people_save_them(tmp_path):
    clean = modes_from(tmp_path, TEXT)
    for text in ("\ufeffWater\n" + TEXT.lower().replace("\n", "\r\n\r\n"), TEXT.upper() + "[INT]\n1.0\n"):
        np.testing.assert_equal(modes_from(tmp_path, text).arrays(), clean.arrays())
    clean.write(path := tmp_path / "modes.h5")
    np.testing.assert_equal(read_modes(path, {})[0].arrays(), clean.arrays())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (TEXT.replace("[FREQ]", "[FREQS]"), r"no \[FREQ\]"),
        (TEXT.replace("[FREQ]\n", "[FREQ]\n-"), "imaginary"),
        (TEXT.replace("[FREQ]\n", "[FREQ]\ni"), "imaginary"),
        (TEXT.replace("[FREQ]\n", "[FREQ]\n5.0\n"), "4 frequencies, but 3"),
        (TEXT.rpartition("\n")[0].rpartition("\n")[0], "Vibration 3 .* 2 of 3 atoms"),
        (TEXT.replace(".", ","), "line 3 .* not a number"),
        (TEXT.replace("[FR-COORD]", "[FR-COORD] (Angs)"), "not Bohr"),
        (TEXT.partition("vibration 3")[0] + "vibration 3\n" + "1 0 0\n0 1 0\n0 0 1\n", "not orthogonal"),
        (TEXT * 2, "a second"),
        (Springs("CH3OH").molden(decimals=0), "not orthogonal|more decimals"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_molden_file_is_refused_with_the_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        modes_from(tmp_path, text)


POSITIONS, VELOCITIES = sample_wigner(water_modes(), HARMONIC, np.arange(4))
CONDITIONS = pyrai2md_conditions(WATER.symbols, POSITIONS, VELOCITIES, (16.0, 1.008, 2.014))


def archive(path, **members):
    with tarfile.open(path, "w:xz", preset=0) as packed:
        for name, text in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            packed.addfile(member, io.BytesIO(text.encode()))
    return path


def test_initial_conditions_in_every_format(tmp_path):
    (plain := tmp_path / "water.init").write_text(CONDITIONS)
    images = [Atoms("OHH", p, velocities=v / units.fs) for p, v in zip(POSITIONS, VELOCITIES, strict=True)]
    ase.io.write(momenta := tmp_path / "momenta.xyz", images)
    for atoms, velocities in zip(images, VELOCITIES, strict=True):
        atoms.arrays.update(vel=velocities, momenta=0 * velocities)
        atoms.info["state"] = 2
    ase.io.write(columns := tmp_path / "columns.xyz", images)
    read_conditions(plain, {})[0].write(own := tmp_path / "own.h5")
    packed = archive(tmp_path / "water.init.tar.xz", README="Water", conditions=CONDITIONS)
    for path, state in ((plain, 1), (packed, 1), (momenta, 1), (columns, 2), (own, 1)):
        starts, _ = read_conditions(path, {})
        np.testing.assert_allclose([starts.positions, starts.velocities], [POSITIONS, VELOCITIES], atol=1e-7)
        assert starts.states.tolist() == [state] * 4 and starts.n_modes.tolist() == [3] * 4
        assert read_conditions(path, {"state": 0})[0].states.tolist() == [0] * 4
    assert read_conditions(packed, {})[0].molecule.masses == (16.0, 1.008, 2.014)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CONDITIONS[:-60], "line 13 .* needs 3 lines"),
        (CONDITIONS.replace("\nO", "\nS", 1), "line 5 .* differ from the first"),
        (CONDITIONS.partition("\n")[2], "Line 1 .* should start with `Init`"),
        (pyrai2md_conditions("OHH", POSITIONS, 22 * VELOCITIES, WATER.masses), "kinetic energy .* `--velocity-unit`"),
        (pyrai2md_conditions("OHH", POSITIONS * 2.2, VELOCITIES, WATER.masses), "not Bohr"),
        (pyrai2md_conditions("OHH", POSITIONS * np.nan, VELOCITIES, WATER.masses), "not a finite number"),
        ("2\n\nH 0 0 0\nH 0 0 0.7\n", "no `velocities` or `momenta`"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_initial_conditions_are_refused_with_the_cause(tmp_path, text, cause):
    (path := tmp_path / "bad").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_conditions(path, {})


def test_an_archive_must_be_whole_unambiguous_and_within_the_limit(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="holds 2 files"):
        read_conditions(path := archive(tmp_path / "two.tar.xz", a=CONDITIONS, b=CONDITIONS), {})
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(InputError, match="not a whole tar archive"):
        read_conditions(path, {})
    monkeypatch.setattr(reader, "MAX_BYTES", 10_000)
    with pytest.raises(InputError, match="holds over"):
        read_conditions(archive(tmp_path / "large.tar.xz", a=" " * 20_000), {})
