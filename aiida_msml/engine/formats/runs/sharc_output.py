"""SHARC's `output.dat`, its NetCDF twin, `output.lis` and `output.xyz`, each as a table in atomic units."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import h5py
import numpy as np
from scipy.io import netcdf_file

from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.formats.file_units import ATOMIC_TIME
from aiida_msml.engine.formats.runs import text
from aiida_msml.engine.formats.runs.run import steps_at
from aiida_msml.engine.formats.runs.text import Frame, Table, numbers
from aiida_msml.engine.units import BOHR, HARTREE

STEP = re.compile(r"!\s*0\s+step")
XYZ_TIME = re.compile(r"t\s*=")
TIME_PRECISION = 1e-5
MAX_STATES = 100  # with every spin component
# The numbers in the headings of a frame's blocks.
HAMILTONIAN, DIPOLES, KINETIC, STATES, GEOMETRY, VELOCITIES, GRADIENTS, COUPLINGS = map(
    str, (1, 3, 7, 8, 11, 12, 15, 16)
)


@dataclass(frozen=True)
class Header:
    settings: dict[str, list[str]]
    arrays: dict[str, list[str]]

    @property
    def time_step(self) -> float:
        return round(text.keyword_number(self.settings, "dtstep") * ATOMIC_TIME, 7)

    @property
    def n_atoms(self) -> int:
        return int(text.keyword_number(self.settings, "natom"))

    @property
    def n_states(self) -> int:
        return count_components(text.keyword_numbers(self.settings, "nstates_m"))


def count_components(per_multiplicity: list[float]) -> int:
    count = sum(multiplicity * int(states) for multiplicity, states in enumerate(per_multiplicity, 1))
    if min(per_multiplicity, default=0) < 0 or not 1 <= count <= MAX_STATES:
        raise InputError(f"it has {count} states with all spin components, and 1 to {MAX_STATES} can be read")
    return count


def _header(content: str, name: str) -> Header:
    settings: dict[str, list[str]] = {}
    arrays: dict[str, list[str]] = {}
    array = None
    for line in content.splitlines():
        before, marked, after = line.partition("!")
        words = before.split()
        if marked and words:  # version 1 names a setting after its value
            settings[after.strip()] = words
        elif marked:
            array = arrays.setdefault(" ".join(after.split()), [])
        elif line.lstrip().startswith("*"):
            array = None
        elif array is not None:
            array += words
        elif words:
            settings[words[0]] = words[1:]
    if missing := [key for key in ("nstates_m", "natom", "dtstep", "ezero") if not settings.get(key)]:
        raise InputError(f"the header of {name} lacks `{missing[0]}`")
    header = Header(settings, arrays)
    if header.time_step <= 0:
        raise InputError(f"the time step in {name} is not positive")
    if text.keyword_number(settings, "method"):
        raise InputError("it is a run on a mean field (`method scp`), which has no active state")
    return header


def _whole_frames(texts: Iterator[str]) -> Iterator[str]:
    """A last frame that stops in a block which is not read is cut off all the same."""
    previous, current = "", next(texts)
    for following in texts:
        yield text.whole_lines(current)
        previous, current = current, following
    current = text.whole_lines(current)
    short = current.count("!") < previous.count("!") or current.count(".") < previous.count(".")
    yield "" if short else current


def read_dat(path: Path, labels: bool) -> tuple[Header, Table | None]:
    """There is no table if the frames went to a NetCDF file."""
    texts = text.split_at(path, STEP)
    header = _header(next(texts), path.name)
    if (first := next(texts, None)) is None:
        return header, None
    states, atoms = header.n_states, header.n_atoms
    vectors = 3 * atoms

    def parse(content: str) -> Frame:
        clock, *pieces = content.split("!")
        blocks: dict[str, list[str]] = {}
        for piece in pieces:
            heading, _, body = piece.partition("\n")
            blocks.setdefault(heading.split()[0], []).append(body)

        def block(key: str, size: int, count: int = 1) -> Floats:
            words = [word for body in blocks[key] for word in body.split()[:size]]
            if len(blocks[key]) != count or len(words) != size * count:
                raise ValueError(f"its block {key} has {len(words)} numbers, not {size * count}")
            return numbers(words)

        step, *time = numbers(clock.split())
        if time and steps_at(np.array(time[:1]), header.time_step, TIME_PRECISION) != step:
            raise InputError("its time step is not constant")
        frame = {
            "clock": int(step),
            "states": block(STATES, 2)[1] - 1,
            "kinetic": block(KINETIC, 1)[0],
            "positions": block(GEOMETRY, vectors).reshape(atoms, 3),
            "velocities": block(VELOCITIES, vectors).reshape(atoms, 3),
            **_electronic(block(HAMILTONIAN, 2 * states**2), block(DIPOLES, 2 * states**2, 3), states),
        }
        if labels and text.keyword_number(header.settings, "write_grad"):
            frame["gradients"] = block(GRADIENTS, vectors, states).reshape(states, atoms, 3)
        if labels and text.keyword_number(header.settings, "write_nacdr"):
            frame["couplings"] = block(COUPLINGS, vectors, states**2).reshape(states, states, atoms, 3)
        return frame

    return header, text.read_table(path.name, _whole_frames(chain([first], texts)), parse)


def _electronic(hamiltonian: Floats, dipoles: Floats, states: int) -> Frame:
    """From matrices of complex numbers, each as two reals."""
    return {
        "energies": hamiltonian[:: 2 * states + 2].copy(),
        "squared_dipoles": (dipoles.reshape(3, states, states, 2) ** 2).sum(axis=(0, 3)),
    }


def read_netcdf(path: Path, header: Header) -> Table:
    """Each frame holds Fortran arrays as they lie in memory, whatever shape the file declares."""
    names = ("time_step", "state_MCH", "Energy", "geom", "veloc", "H_MCH", "DM")
    try:
        with h5py.File(path) if h5py.is_hdf5(path) else netcdf_file(path, mmap=False) as file:
            variables = getattr(file, "variables", file)
            columns = [np.array(variables[name][:], dtype=float) for name in names]
    except OSError, ValueError, TypeError, LookupError, MemoryError:
        raise InputError(f"{path.name} is cut off or is not SHARC's NetCDF: remove it to read output.xyz") from None
    if columns[3].shape[1] != header.n_atoms:
        raise InputError(f"{path.name} has no nuclei (`netcdf_separate_nuclei`): remove it to read output.xyz")

    def parse(row: tuple[Floats, ...]) -> Frame:
        step, state, energies, geometry, velocities, hamiltonian, dipoles = (values.ravel() for values in row)
        return {
            "clock": int(step[0]),
            "states": state[0] - 1,
            "kinetic": energies[2],
            "positions": geometry.reshape(3, -1).T,
            "velocities": velocities.reshape(3, -1).T,
            **_electronic(hamiltonian, dipoles, header.n_states),
        }

    if (np.diff(columns[0].ravel()) <= 0).sum() > text.MAX_DAMAGED_SHARE * len(columns[0]):
        raise InputError(f"{path.name} does not count its steps: import the output.dat that it was converted from")
    return text.read_table(path.name, zip(*columns, strict=True), parse)


def read_listing(path: Path) -> Table:
    """`potential` is the energy of the active diagonal state, above `ezero`."""
    table = text.read_rows(path)
    if table["rest"].shape[1] < 6:
        raise InputError(f"{path.name} lacks the columns of SHARC's listing")
    times, _, spin_pure, kinetic, potential = table["rest"][:, :5].T
    columns = {"times": times, "states": spin_pure - 1}
    energies = {"kinetic": kinetic / HARTREE, "potential": potential / HARTREE}
    return Table({"clock": table["clock"], **columns, **energies}, table.notes, table.torn)


def read_geometries(path: Path) -> tuple[list[str], Table]:
    """Its clock is the time."""

    def comment(line: str) -> Frame:
        time, *states = numbers(line.split())
        return {"clock": time, "states": states[1] - 1 if len(states) == 2 else np.nan}

    symbols, table = text.read_xyz(path, XYZ_TIME, comment)
    table.columns["positions"] = table.columns.pop("vectors") / BOHR
    return symbols, table
