"""Basis sets from PySCF's library, and how their functions turn with the molecule."""

import re
import warnings
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from pyscf import gto
from scipy.linalg import block_diag

from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.records.molecule import Molecule

POPLE_NAME = re.compile(r"\d{3,4}\+{0,2}g\((\d?[df]){1,2}(,(\d?[pd]){1,2})?\)")
# Families that hold valence functions only, although PySCF keeps their core potentials under other names.
VALENCE_ONLY = re.compile(r"gth|ecp|bfd|pp(nr)?$")


def load_basis(basis: str, molecule: Molecule) -> dict[str, Any]:
    """The shells of each element."""
    name = re.sub("[-_]", "", basis.lower())
    if name not in gto.basis.ALIAS and not POPLE_NAME.fullmatch(name):
        raise InputError(f"PySCF has no basis set `{basis}`: set `basis` to one such as 6-31G* or cc-pVDZ.")
    # PySCF prefers a file of that name to its library, but ignores dashes in the library's names.
    while Path(name).exists():
        name += "-"
    return {symbol: _load_shells(name, symbol, basis) for symbol in dict.fromkeys(molecule.symbols)}


def _load_shells(name: str, symbol: str, basis: str) -> Any:
    shells = _look_up(gto.basis.load, name, symbol)
    if not shells:
        raise InputError(f"The basis set {basis} has no functions for {symbol}: choose another `basis`.")
    if VALENCE_ONLY.search(name.rstrip("-")) or _look_up(gto.basis.load_ecp, name, symbol):
        raise InputError(
            f"The basis set {basis} needs an effective core potential for {symbol}, and none is applied: "
            "choose an all-electron `basis`."
        )
    return shells


def _look_up(load: Any, name: str, symbol: str) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):
            return load(name, symbol)
    except RuntimeError, KeyError, OSError, TypeError:  # PySCF's ways to say that it has no such entry
        return None


def turn_orbitals(mole: gto.Mole, orbitals: Floats, turn: Floats) -> Floats:
    """The orbitals after the molecule went to `positions @ turn`, which may include a reflection."""
    momenta = [mole.bas_angular(shell) for shell in range(mole.nbas) for _ in range(mole.bas_nctr(shell))]
    points = _sample_points()
    blocks = {
        momentum: np.linalg.lstsq(_harmonics(points @ turn, momentum), _harmonics(points, momentum), None)[0]
        for momentum in set(momenta)
    }
    return np.asarray(block_diag(*(blocks[momentum] for momentum in momenta)) @ orbitals)


@cache
def _sample_points() -> Floats:
    points = np.random.default_rng(0).normal(size=(40, 3))
    return np.asarray(points / np.linalg.norm(points, axis=1, keepdims=True))


def _harmonics(points: Floats, momentum: int) -> Floats:
    """(points, 2l + 1): the angular parts of one shell, in PySCF's order."""
    powers = [(x, y, momentum - x - y) for x in range(momentum, -1, -1) for y in range(momentum - x, -1, -1)]
    return np.asarray((points[:, None, :] ** np.array(powers)).prod(axis=2) @ gto.cart2sph(momentum))
