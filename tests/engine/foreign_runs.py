"""One small trajectory with known answers, written as each program would."""

from contextlib import contextmanager
from dataclasses import dataclass

import h5py
import numpy as np
from ase import units
from scipy.io import netcdf_file

from aiida_msml.engine.formats.runs.assembly import import_ensemble
from aiida_msml.engine.formats.runs.sources import find_sources
from aiida_msml.engine.records.ensemble import open_ensemble
from aiida_msml.engine.settings.trajectory_import import TrajectoryImportSettings

AU_TIME = units.AUT / units.fs
SYMBOLS, NUMBERS, MASSES = ("O", "H", "H"), (8, 1, 1), (15.99491462, 1.00782503, 2.01410178)
ZERO, TOTAL, DIPOLE = -76.0, -75.5, 0.7  # atomic units


@contextmanager
def imported(scratch, *paths, **settings):
    """The open ensemble, with its `warnings` as one text."""
    warnings = import_ensemble(find_sources(paths), scratch / "imported.h5", TrajectoryImportSettings(**settings))
    with open_ensemble(scratch / "imported.h5") as ensemble:
        ensemble.warnings = "\n".join(f"{' '.join(row['trajectories'])}: {row['problem']}" for row in warnings)
        yield ensemble


@dataclass
class Truth:
    """HDO that hops from S1 to S0, in atomic units. `pace` tells one trajectory from another."""

    frames: int = 13
    hop: int = 5
    time_step: float = 0.5
    pace: float = 1.0

    def __post_init__(self):
        self.steps = np.arange(self.frames)
        self.times = self.steps * self.time_step
        self.velocity = self.pace * 1e-4 * np.array([[0.1, 0.2, 0.3], [4, 5, -6], [-3, 2, 1]])
        start = np.array([[0, 0.1, 0.2], [1.8, 0.1, 0.2], [-0.45, 1.85, 0.2]])
        self.positions = start + (self.times / AU_TIME)[:, None, None] * self.velocity
        self.energies = ZERO + np.array([0.01, 0.3]) + self.steps[:, None] * [1e-3, -2e-3]
        self.states = (self.steps < self.hop).astype(int)
        self.active = self.energies[self.steps, self.states]

    def check(self, ensemble, row=0, frames=None, energies=True):
        frames = frames or self.frames
        assert ensemble.endings["step"][row] == frames - 1
        assert ensemble.states[row, :frames].tolist() == self.states[:frames].tolist()
        stored = self.positions[: frames : ensemble.stride] * units.Bohr
        np.testing.assert_allclose(ensemble.positions[row, : len(stored)], stored, atol=1e-4)
        last = self.positions[frames - 1] * units.Bohr
        np.testing.assert_allclose(ensemble.endings["positions"][row], last, atol=1e-4)
        if energies:
            np.testing.assert_allclose(ensemble.energies[row, :frames], self.energies[:frames] * units.Ha, atol=3e-4)
            np.testing.assert_allclose(ensemble.conserved_energies(row), TOTAL * units.Ha, atol=5e-4)


def _rows(values, style="21.13E"):
    return "".join(" ".join(f"{value:{style}}" for value in row) + "\n" for row in np.atleast_2d(values))


def _atoms(values, style="16.9f"):
    return "".join(f"{symbol:2} {_rows(row, style)}" for symbol, row in zip(SYMBOLS, values, strict=True))


def _geom(positions):
    rows = zip(SYMBOLS, NUMBERS, positions, MASSES, strict=True)
    return "".join(f" {symbol:2} {number:5.1f} {_rows([*row, mass], '14.8f')}" for symbol, number, row, mass in rows)


def _write(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_text("".join(content))
    return folder


def _sharc_frame(truth, step):
    def matrix(heading, values):
        return f"{heading}\n{_rows(np.array(values, complex).view(float))}"

    dipoles = [[0.1, DIPOLE], [DIPOLE, 0.2]]
    state, zeros = truth.states[step] + 1, np.zeros((3, 3))
    coupling = (-1) ** step * np.eye(3)
    return "".join(
        [
            f"! 0 Step\n{step:12}\n",
            matrix("! 1 Hamiltonian (MCH) in a.u.", np.diag(truth.energies[step] - ZERO)),
            matrix("! 2 U matrix", np.eye(2)),
            *(matrix(f"! 3 Dipole moments {axis} (MCH) in a.u.", dipoles) for axis in "XYZ"),
            f"! 7 Ekin (a.u.)\n{_rows([TOTAL - truth.active[step]])}",
            f"! 8 states (diag, MCH)\n{3 - state:12} {state:12}\n",
            f"! 11 Geometry in a.u.\n{_rows(truth.positions[step])}",
            f"! 12 Velocities in a.u.\n{_rows(truth.velocity)}",
            *(f"! 15 Gradients (MCH) State  {n}\n{_rows(zeros + 0.01 * (n == state))}" for n in (1, 2)),
            *(f"! 16 NACdr matrix element (MCH) {i} {j}\n{_rows((j - i) * coupling)}" for i in (1, 2) for j in (1, 2)),
        ]
    )


def write_sharc(folder, truth, version=2, stride=1, keywords=""):
    step = truth.time_step / AU_TIME
    settings = {"maxmult": 1, "nstates_m": 2, "natom": 3, "dtstep": step, "ezero": ZERO, "nsteps": 12}
    if version == 1:
        header = [f" {value} ! {key}\n" for key, value in settings.items()]
    else:
        header = [
            f"SHARC_version   {version}.0\n",
            *(f" {key} {value}\n" for key, value in {**settings, "write_grad": 1, "write_nacdr": 1}.items()),
            "***** End of settings *****\n! Elements\n O\n H\n H\n! Atomic masses\n",
            _rows(np.array(MASSES)[:, None] * units._amu / units._me),
            "***** End of header array data *****\n",
        ]
    listing, geometries = ["#  Step |  Time |  State |  Energy |\n"], []
    for n, time, state in zip(truth.steps, truth.times, truth.states + 1, strict=True):
        energies = np.array([TOTAL - truth.active[n], truth.active[n] - ZERO, TOTAL - ZERO]) * units.Ha
        listing.append(f"{n:10} {time:12.5f} {state:5} {state:5} {_rows(energies, '12.6f')[:-1]} {7:10}\n")
        geometries.append(f"{3:12}\n  t= {time:14.5f} {state:4} {state:4}\n{_atoms(truth.positions[n] * units.Bohr)}")
    files = {
        "input": f"nstates 2 0 0\nezero {ZERO}  # Hartree\ntmax {12 * truth.time_step}\n{keywords}\n",
        "geom": _geom(truth.positions[0]),
        "output.dat": header + [_sharc_frame(truth, n) for n in truth.steps[::stride]],
        "output.lis": listing,
        "output.xyz": geometries,
    }
    return _write(folder, files)


def write_sharc_netcdf(folder, truth):
    dat = write_sharc(folder, truth, version=4) / "output.dat"
    dat.write_text(dat.read_text().partition("! 0 Step")[0])
    (folder / "output.xyz").unlink()
    count = truth.frames
    variables = {
        "time_step": truth.steps[:, None],
        "state_MCH": truth.states[:, None] + 1,
        "Energy": np.stack([np.full(count, TOTAL - ZERO), truth.active - ZERO, TOTAL - truth.active], axis=1),
        "geom": truth.positions.swapaxes(1, 2),
        "veloc": np.tile(truth.velocity.T, (count, 1, 1)),
        "H_MCH": np.array([np.diag(row - ZERO) for row in truth.energies], complex).view(float).reshape(count, 4, 2),
        "DM": np.full((count, 3, 2, 2), DIPOLE, complex).view(float).reshape(count, 4, 2, 3),
    }
    with netcdf_file(folder / "output.dat.nc", "w") as file:
        file.createDimension("frame", None)
        for size in range(1, 5):
            file.createDimension(str(size), size)
        for name, values in variables.items():
            file.createVariable(name, "d", ("frame", *map(str, values.shape[1:])))[:] = values
    return folder


def write_newtonx(folder, truth, stride=1, control=""):
    out, energies, geometries, properties = ["\n *** Molecular Dynamics ***\n\n"], [], [], []
    for n in truth.steps[::stride]:
        time, early = truth.times[n], truth.energies[n, int(n + 1 < truth.hop)]
        out += [
            f"STEP {n:8}    Molecular dynamics on state {truth.states[n] + 1:2}    TIME = {time:10.2f} fs\n\n",
            f"  New geometry: \n{_geom(truth.positions[n])}\n  New velocity: \n{_rows(truth.velocity, '14.8f')}\n",
            f"  Time Etot Ekin Epot E0, E1, ...\n% {_rows([time, TOTAL, TOTAL - early, *truth.energies[n]], '14.6f')}",
            "\n ------------\n\n",
        ]
        repeats = 2 if n + 1 == truth.hop else 1
        energies.append(f"{time:10.2f} {_rows([*truth.energies[n], early, TOTAL], '14.6f')}")
        geometries += [f"3\n\n{_atoms(truth.positions[n] * units.Bohr)}"] * repeats
        properties += [
            f"\n TIME (fs): {time:.4f}  CURRENT STATE: 2\nOscillator strength (1,2) = {n / 100:.6f}\n"
        ] * repeats
    _write(folder / "RESULTS", {"dyn.out": out, "en.dat": energies, "dyn.xyz": geometries, "properties": properties})
    return _write(folder, {"control.dyn": f" &input\n  tmax = {12 * truth.time_step}\n{control}\n /\n"})


def write_pyrai2md(folder, truth, written=None, version=2):
    heading = f"{'time':>20}{'Epot':>28}{'Ekin':>28}{'Etot':>28}{'Epot1,2,3...':>28}\n" * (version == 2)
    files = {f"run.{kind}.{part}": [] for kind in ("md", "sh")[:version] for part in ("xyz", "energies", "velo")}
    for n in truth.steps:
        source = int(n <= truth.hop)
        comment = f"3\nrun coord {n + 1} state {source + 1}{' to 1 CI' * bool(n == truth.hop)}\n"
        old = truth.energies[n, source]
        row = _rows([old, TOTAL - old, TOTAL, *truth.energies[n]], "28.16f")
        for kind in ["md"] * (written is None or n in written) + ["sh"] * bool(n == truth.hop and version == 2):
            files[f"run.{kind}.xyz"].append(comment + _atoms(truth.positions[n] * units.Bohr, "24.16f"))
            files[f"run.{kind}.velo"].append(comment + _atoms(truth.velocity, "24.16f"))
            files[f"run.{kind}.energies"].append(f"{(n + 1) * 20.67:20.2f}{row}")
    return _write(folder, {name: [heading * name.endswith("energies"), *text] for name, text in files.items()})


def write_extxyz(folder, truth):
    frames = [
        f"3\ntime={time} state={state} kinetic_energy={(TOTAL - row[state]) * units.Ha} "
        + f'energies="{_rows(row * units.Ha)[:-1]}"\n'
        + _atoms(positions * units.Bohr)
        for time, state, row, positions in zip(truth.times, truth.states, truth.energies, truth.positions, strict=True)
    ]
    return _write(folder, {"run.xyz": frames})


def write_newtonx_ns(folder, truth):
    series = {
        "particles/all/position": truth.positions,
        "particles/all/velocities": np.tile(truth.velocity, (truth.frames, 1, 1)),
        "observables/nstatdyn": truth.states + 1,
        "observables/potential_energy": truth.energies,
        "observables/kinetic_energy": TOTAL - truth.active,
    }
    with h5py.File(_write(folder / "RESULTS", {}) / "dyn.h5", "w") as file:
        file["particles/all/names"], file["particles/all/mass"] = np.array(SYMBOLS, "S"), MASSES
        for name, values in series.items():
            file[f"{name}/value"], file[f"{name}/time"] = values, truth.times
    return folder
