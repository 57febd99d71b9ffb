"""The descriptor and its two Jacobian products, LANES geometries at a time. No Jacobian is formed."""

from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.lanes import LANES, Lanes, add_to, kernel, load, part, spread, store
from aiida_msml.engine.potentials.learned.descriptor_terms import (
    BY_COSINE,
    BY_FIRST,
    BY_SECOND,
    DISTANCE,
    VALUE,
    Constants,
    Workspace,
    angle_cosine,
    angular_start,
    fill_sections,
    fill_shells,
    find_neighbours,
    radial_start,
    radial_term,
)

ALONG = 3  # the column of `Workspace.changes` that belongs to the distance


@part
def _load_positions(constants: Constants, work: Workspace, positions: Floats, start: int) -> None:
    """Spare lanes repeat the last geometry, so that they add no neighbours."""
    n_atoms = positions.shape[1]
    for lane in range(LANES):
        row = min(start + lane, len(positions) - 1)
        for axis in range(3):
            # Centred before it is rounded to float32, so that a molecule far from the origin loses nothing.
            middle = 0.0
            for atom in range(n_atoms):
                middle += positions[row, atom, axis]
            middle /= n_atoms
            for atom in range(n_atoms):
                work.positions[atom, axis, lane] = positions[row, constants.atoms[atom], axis] - middle


@part
def _clear(values: Floats) -> None:
    for index in range(values.size):
        values.flat[index] = 0


@part
def _write_features(features: Floats, rows: Floats, start: int) -> None:
    for lane in range(min(LANES, len(rows) - start)):
        for column in range(len(features)):
            rows[start + lane, column] = features[column, lane]


@kernel
def describe(constants: Constants, work: Workspace, positions: Floats, out: Floats) -> None:
    """positions (batch, atoms, 3) -> out (sorted atoms, at least batch, descriptor length)."""
    features = work.features[0]
    for start in range(0, len(positions), LANES):
        _load_positions(constants, work, positions, start)
        for centre in range(positions.shape[1]):
            _clear(features)
            for j in range(find_neighbours(work, centre, constants.radial_cutoff)):
                column = radial_start(constants, work, j)
                for shift in range(len(constants.radial_shifts)):
                    add_to(features, column + shift, radial_term(constants, work, j, shift)[0])
            for j in range(find_neighbours(work, centre, constants.angular_cutoff)):
                for k in range(j):
                    fill_shells(constants, work, j, k, False)
                    fill_sections(constants, work, angle_cosine(work, j, k), False)
                    column = angular_start(constants, work, j, k)
                    for shift in range(len(work.shells)):
                        shell = load(work.shells, (shift, VALUE))
                        for section in range(len(work.sections)):
                            add_to(features, column, shell * load(work.sections, (section, VALUE)))
                            column += 1
            _write_features(features, out[centre], start)


@part
def _pull_triple(work: Workspace, group: int, j: int, k: int, column: int, cosine: Lanes) -> None:
    by_first = by_second = by_cosine = spread(0.0)
    for shift in range(len(work.shells)):
        weighted = weighted_slope = spread(0.0)
        for section in range(len(work.sections)):
            weight = load(work.features, (group, column))
            weighted += weight * load(work.sections, (section, VALUE))
            weighted_slope += weight * load(work.sections, (section, BY_COSINE))
            column += 1
        by_first += weighted * load(work.shells, (shift, BY_FIRST))
        by_second += weighted * load(work.shells, (shift, BY_SECOND))
        by_cosine += weighted_slope * load(work.shells, (shift, VALUE))
    add_to(work.changes, (group, j, ALONG), by_first)
    add_to(work.changes, (group, k, ALONG), by_second)
    # d cos / d(bond j) = (u_k - cos u_j) / r_j; `_pull_bonds` divides by r_j.
    for axis in range(3):
        unit_j, unit_k = load(work.neighbours, (j, axis)), load(work.neighbours, (k, axis))
        add_to(work.changes, (group, j, axis), by_cosine * (unit_k - cosine * unit_j))
        add_to(work.changes, (group, k, axis), by_cosine * (unit_j - cosine * unit_k))


@part
def _pull_bonds(work: Workspace, groups: int, centre: int, count: int) -> None:
    """Move `changes` from the bonds to their two atoms, and leave it zero."""
    for j in range(count):
        inverse = 1 / load(work.neighbours, (j, DISTANCE))
        for group in range(groups):
            along = load(work.changes, (group, j, ALONG))
            for axis in range(3):
                pull = load(work.changes, (group, j, axis)) * inverse + along * load(work.neighbours, (j, axis))
                add_to(work.vectors, (group, work.members[j], axis), pull)
                add_to(work.vectors, (group, centre, axis), 0 - pull)
            for column in range(ALONG + 1):
                store(work.changes, (group, j, column), spread(0.0))


@kernel
def pull_back(constants: Constants, work: Workspace, positions: Floats, weights: Floats, out: Floats) -> None:
    """The gradient of weights . descriptors, for several sets of weights at once.

    weights (sets, sorted atoms, at least batch, descriptor length) -> out (batch, sets, atoms, 3).
    """
    groups = out.shape[1]
    _clear(work.changes)
    for start in range(0, len(positions), LANES):
        filled = min(LANES, len(positions) - start)
        _load_positions(constants, work, positions, start)
        _clear(work.vectors)
        for centre in range(positions.shape[1]):
            for group in range(groups):
                for lane in range(filled):
                    for column in range(weights.shape[3]):
                        work.features[group, column, lane] = weights[group, centre, start + lane, column]
            count = find_neighbours(work, centre, constants.radial_cutoff)
            for j in range(count):
                column = radial_start(constants, work, j)
                for shift in range(len(constants.radial_shifts)):
                    slope = radial_term(constants, work, j, shift)[1]
                    for group in range(groups):
                        weight = load(work.features, (group, column + shift))
                        add_to(work.changes, (group, j, ALONG), slope * weight)
            _pull_bonds(work, groups, centre, count)
            count = find_neighbours(work, centre, constants.angular_cutoff)
            for j in range(count):
                for k in range(j):
                    cosine = angle_cosine(work, j, k)
                    fill_shells(constants, work, j, k, True)
                    fill_sections(constants, work, cosine, True)
                    for group in range(groups):
                        _pull_triple(work, group, j, k, angular_start(constants, work, j, k), cosine)
            _pull_bonds(work, groups, centre, count)
        for lane in range(filled):
            for group in range(groups):
                for atom, place in enumerate(constants.atoms):
                    for axis in range(3):
                        out[start + lane, group, place, axis] = work.vectors[group, atom, axis, lane]


@part
def _push_bonds(work: Workspace, groups: int, centre: int, count: int) -> None:
    """Fill `changes` with how `vectors` changes each bond's unit vector and length."""
    for j in range(count):
        inverse = 1 / load(work.neighbours, (j, DISTANCE))
        for group in range(groups):
            along = spread(0.0)
            for axis in range(3):
                move = load(work.vectors, (group, work.members[j], axis))
                move -= load(work.vectors, (group, centre, axis))
                store(work.changes, (group, j, axis), move)
                along += move * load(work.neighbours, (j, axis))
            store(work.changes, (group, j, ALONG), along)
            for axis in range(3):
                across = load(work.changes, (group, j, axis)) - along * load(work.neighbours, (j, axis))
                store(work.changes, (group, j, axis), across * inverse)


@part
def _push_triple(work: Workspace, group: int, j: int, k: int, column: int) -> None:
    turn = spread(0.0)
    for axis in range(3):
        turn += load(work.changes, (group, j, axis)) * load(work.neighbours, (k, axis))
        turn += load(work.changes, (group, k, axis)) * load(work.neighbours, (j, axis))
    for shift in range(len(work.shells)):
        stretched = load(work.shells, (shift, BY_FIRST)) * load(work.changes, (group, j, ALONG))
        stretched += load(work.shells, (shift, BY_SECOND)) * load(work.changes, (group, k, ALONG))
        turned = load(work.shells, (shift, VALUE)) * turn
        for section in range(len(work.sections)):
            change = stretched * load(work.sections, (section, VALUE))
            add_to(work.features, (group, column), change + turned * load(work.sections, (section, BY_COSINE)))
            column += 1


@kernel
def push_forward(constants: Constants, work: Workspace, positions: Floats, moves: Floats, out: Floats) -> None:
    """The descriptors' derivatives along several displacements: the transpose of `pull_back`.

    moves (batch, sets, atoms, 3) -> out (sets, sorted atoms, batch, descriptor length).
    """
    groups = moves.shape[1]
    for start in range(0, len(positions), LANES):
        _load_positions(constants, work, positions, start)
        for lane in range(min(LANES, len(positions) - start)):
            for group in range(groups):
                for atom, place in enumerate(constants.atoms):
                    for axis in range(3):
                        work.vectors[group, atom, axis, lane] = moves[start + lane, group, place, axis]
        for centre in range(positions.shape[1]):
            _clear(work.features)
            count = find_neighbours(work, centre, constants.radial_cutoff)
            _push_bonds(work, groups, centre, count)
            for j in range(count):
                column = radial_start(constants, work, j)
                for shift in range(len(constants.radial_shifts)):
                    slope = radial_term(constants, work, j, shift)[1]
                    for group in range(groups):
                        stretch = load(work.changes, (group, j, ALONG))
                        add_to(work.features, (group, column + shift), slope * stretch)
            count = find_neighbours(work, centre, constants.angular_cutoff)
            _push_bonds(work, groups, centre, count)
            for j in range(count):
                for k in range(j):
                    fill_shells(constants, work, j, k, True)
                    fill_sections(constants, work, angle_cosine(work, j, k), True)
                    for group in range(groups):
                        _push_triple(work, group, j, k, angular_start(constants, work, j, k))
            for group in range(groups):
                _write_features(work.features[group], out[group, centre], start)
