"""The terms of the ANI descriptor around one atom, with their derivatives. Each lane is a geometry.

With f(r) = (1 + cos(pi r / cutoff)) / 2, and theta = acos(0.95 cos(angle j-centre-k)) as in TorchANI:

    radial  = exp(-eta (r_j - shift)^2) f(r_j) / 4
    angular = shell * section
    shell   = 2 exp(-eta ((r_j + r_k)/2 - shift)^2) f(r_j) f(r_k)
    section = ((1 + cos(theta - peak)) / 2)^zeta
"""

import math
from typing import NamedTuple

from aiida_msml.engine.arrays import Floats, Ints
from aiida_msml.engine.lanes import (
    Lanes,
    any_below,
    exp,
    load,
    part,
    sine,
    spread,
    sqrt,
    store,
    where_below,
)

COSINE_SHRINK = 0.95
# Columns of `Workspace.neighbours`, after the three of the unit vector.
DISTANCE, ENVELOPE, ENVELOPE_SLOPE, NEIGHBOUR_COLUMNS = 3, 4, 5, 6
# Columns of `Workspace.shells` and `Workspace.sections`: a term, and its derivatives.
VALUE, BY_FIRST, BY_SECOND, BY_COSINE = 0, 1, 2, 1


class Constants(NamedTuple):
    radial_cutoff: float
    radial_eta: float
    radial_shifts: Floats
    angular_cutoff: float
    angular_eta: float
    angular_shifts: Floats
    peak_cosines: Floats
    peak_sines: Floats
    squarings: int  # log2(zeta)
    section_floor: float  # a section's base is raised to this, or its power would be denormal
    atoms: Ints  # the molecule's atoms, sorted by element: the order of everything below
    species: Ints  # each atom's element
    pair_starts: Ints  # (elements, elements): where the angular terms of two neighbours begin


class Workspace(NamedTuple):
    positions: Floats  # (atoms, 3, lanes)
    members: Ints  # (atoms,): the neighbours of the present centre
    neighbours: Floats  # (atoms, NEIGHBOUR_COLUMNS, lanes), in the order of `members`
    shells: Floats  # (angular shifts, 3, lanes)
    sections: Floats  # (sections, 2, lanes)
    features: Floats  # (sets, descriptor length, lanes) of the present centre
    vectors: Floats  # (sets, atoms, 3, lanes)
    changes: Floats  # (sets, atoms, 4, lanes): per neighbour, a part across the bond and a part along it


@part
def find_neighbours(work: Workspace, centre: int, cutoff: float) -> int:
    """List the atoms that are in range in any lane. In the other lanes their envelope is zero."""
    count = 0
    for atom in range(len(work.members)):
        x = load(work.positions, (atom, 0)) - load(work.positions, (centre, 0))
        y = load(work.positions, (atom, 1)) - load(work.positions, (centre, 1))
        z = load(work.positions, (atom, 2)) - load(work.positions, (centre, 2))
        square = x * x + y * y + z * z
        if atom == centre or not any_below(square, cutoff * cutoff):
            continue
        distance = sqrt(square)
        inverse = 1 / distance
        # f = cos^2(pi r / 2 cutoff)
        phase = where_below(distance, cutoff, distance * (math.pi / 2 / cutoff), math.pi / 2)
        cosine = sine(math.pi / 2 - phase)
        store(work.neighbours, (count, 0), x * inverse)
        store(work.neighbours, (count, 1), y * inverse)
        store(work.neighbours, (count, 2), z * inverse)
        store(work.neighbours, (count, DISTANCE), distance)
        store(work.neighbours, (count, ENVELOPE), cosine * cosine)
        store(work.neighbours, (count, ENVELOPE_SLOPE), cosine * sine(phase) * (-math.pi / cutoff))
        work.members[count] = atom
        count += 1
    return count


@part
def radial_term(constants: Constants, work: Workspace, j: int, shift: int) -> tuple[Lanes, Lanes]:
    """The term and its derivative by the distance."""
    offset = load(work.neighbours, (j, DISTANCE)) - constants.radial_shifts[shift]
    rate = offset * -constants.radial_eta
    gaussian = 0.25 * exp(rate * offset)
    value = gaussian * load(work.neighbours, (j, ENVELOPE))
    return value, 2 * rate * value + gaussian * load(work.neighbours, (j, ENVELOPE_SLOPE))


@part
def angle_cosine(work: Workspace, j: int, k: int) -> Lanes:
    cosine = spread(0.0)
    for axis in range(3):
        cosine += load(work.neighbours, (j, axis)) * load(work.neighbours, (k, axis))
    return cosine


@part
def fill_shells(constants: Constants, work: Workspace, j: int, k: int, derivatives: bool) -> None:
    table = work.neighbours
    mean = 0.5 * (load(table, (j, DISTANCE)) + load(table, (k, DISTANCE)))
    first, second = load(table, (j, ENVELOPE)), load(table, (k, ENVELOPE))
    both = 2 * first * second
    by_first = 2 * load(table, (j, ENVELOPE_SLOPE)) * second
    by_second = 2 * load(table, (k, ENVELOPE_SLOPE)) * first
    for shift in range(len(constants.angular_shifts)):
        offset = mean - constants.angular_shifts[shift]
        rate = offset * -constants.angular_eta
        gaussian = exp(rate * offset)
        store(work.shells, (shift, VALUE), gaussian * both)
        if derivatives:
            store(work.shells, (shift, BY_FIRST), gaussian * (rate * both + by_first))
            store(work.shells, (shift, BY_SECOND), gaussian * (rate * both + by_second))


@part
def fill_sections(constants: Constants, work: Workspace, cosine: Lanes, derivatives: bool) -> None:
    cos_theta = COSINE_SHRINK * cosine
    sin_theta = sqrt(1 - cos_theta * cos_theta)
    cotangent = cos_theta / sin_theta
    factor = 0.5 * COSINE_SHRINK * (1 << constants.squarings)
    for section in range(len(constants.peak_cosines)):
        cos_peak, sin_peak = constants.peak_cosines[section], constants.peak_sines[section]
        base = 0.5 + 0.5 * (cos_theta * cos_peak + sin_theta * sin_peak)
        base = where_below(base, constants.section_floor, constants.section_floor, base)
        power = base
        for _ in range(constants.squarings):
            power *= power
        store(work.sections, (section, VALUE), power)
        if derivatives:
            store(work.sections, (section, BY_COSINE), power / base * (cos_peak - cotangent * sin_peak) * factor)


@part
def radial_start(constants: Constants, work: Workspace, j: int) -> int:
    return constants.species[work.members[j]] * len(constants.radial_shifts)


@part
def angular_start(constants: Constants, work: Workspace, j: int, k: int) -> int:
    return constants.pair_starts[constants.species[work.members[j]], constants.species[work.members[k]]]
