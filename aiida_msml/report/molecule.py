"""A ball-and-stick drawing, with some chains of atoms marked."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from ase.data import atomic_numbers
from ase.data.colors import jmol_colors

from aiida_msml.engine.arrays import Floats

VIEWS = 200
LABELLED_ATOMS = 30  # in a larger molecule, only the marked atoms are numbered
CLEAR = 0.9  # Angstrom between two atoms in the drawing


def clearest_view(positions: Floats) -> Floats:
    """The positions, turned so that few atoms hide others in x and y, with the longest extent along x."""
    centred = positions - positions.mean(axis=0)
    flat = centred @ np.linalg.svd(centred)[2].T
    tilts = np.random.default_rng(0).normal(scale=np.linspace(0, 0.6, VIEWS)[:, None, None], size=(VIEWS, 3, 3))
    views = flat @ np.linalg.qr(np.eye(3) + tilts)[0]
    apart = np.linalg.norm(views[:, :, None, :2] - views[:, None, :, :2], axis=-1)
    best = views[(np.maximum(CLEAR - apart, 0) ** 2).sum(axis=(1, 2)).round(2).argmin()]
    return np.column_stack([best[:, :2] @ np.linalg.svd(best[:, :2])[2].T, best[:, 2]])


def draw_molecule(
    panel: Any,
    symbols: Sequence[str],
    view: Floats,
    bonds: Sequence[Sequence[int]],
    marked: Sequence[Sequence[int]],
    colour: str,
) -> None:
    """The first marked chain is drawn in full colour, and those equivalent to it paler."""
    size = float(np.clip(6 / (np.ptp(view[:, :2], axis=0).max() + 1), 0.25, 1.3))
    for bond in bonds:
        panel.plot(*view[list(bond), :2].T, color="#8a929c", linewidth=2.2 * size, zorder=1)
    for index, chain in enumerate(marked):
        style = {"alpha": 0.25 if index else 0.8, "solid_capstyle": "round", "solid_joinstyle": "round"}
        panel.plot(*view[list(chain), :2].T, color=colour, linewidth=11 * size, zorder=0, **style)
    named = {atom for chain in marked for atom in chain} if len(symbols) > LABELLED_ATOMS else range(len(symbols))
    for depth, atom in enumerate(np.argsort(view[:, 2]).tolist(), 2):
        tint, diameter = 0.45 + 0.55 * jmol_colors[atomic_numbers[symbols[atom]]], 17 if symbols[atom] == "H" else 22
        panel.plot(
            *view[atom, :2], "o", color=tint, markersize=diameter * size, markeredgecolor="#39424e", zorder=depth
        )
        if atom in named:
            text = f"{symbols[atom]}{atom}" if size > 0.8 else str(atom)
            panel.text(*view[atom, :2], text, ha="center", va="center_baseline", size=max(7 * size, 5.5), zorder=depth)
    low, high = view[:, :2].min(axis=0) - 0.6, view[:, :2].max(axis=0) + 0.6
    panel.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal")
    panel.set_axis_off()
