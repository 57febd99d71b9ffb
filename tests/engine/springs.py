"""A user's command without imports to wait for: two states of springs between all atoms, and faults on request.

Usage: springs.py [FAULT:LENGTH ...] INPUT OUTPUT. A fault strikes the frames whose first two atoms are LENGTH apart.
"""

import math
import os
import sys

STIFFNESS, LENGTHS, OFFSET = 20.0, (1.1, 1.2), 3.0


def state(positions, index):
    energy, forces = OFFSET * index, [[0.0] * 3 for _ in positions]
    for i, one in enumerate(positions):
        for j, other in enumerate(positions):
            if i != j:
                stretch = (distance := math.dist(one, other)) - LENGTHS[index]
                energy += STIFFNESS * stretch**2 / 4
                for axis in range(3):
                    forces[i][axis] -= STIFFNESS * stretch * (one[axis] - other[axis]) / distance
    return energy, forces


def answer(rows, faults):
    symbols, positions = [row[0] for row in rows], [[float(word) for word in row[1:4]] for row in rows]
    fault = faults.get(f"{math.dist(*positions[:2]):.2f}", "")
    if fault == "kill" and not os.path.exists(marker := os.environ["job"] + "/checkpoint/killed"):  # noqa: PTH110, SIM112
        os.mkdir(marker)  # noqa: PTH102
        os.kill(os.getppid(), 9)  # the shell that runs this call
    if fault.isdecimal():
        print("no luck")
        sys.exit(int(fault))
    states = [state(positions, index) for index in {"swap": (1, 0), "one": (0,)}.get(fault, (0, 1))]
    energies = "nan nan" if fault == "nan" else " ".join(str(energy) for energy, _ in states)
    columns = "".join(f":forces_{index}:R:3" for index in range(len(states)))
    lines = [str(len(rows)), f'Properties=species:S:1:pos:R:3{columns} energies="{energies}"']
    for atom, symbol in enumerate(symbols[::-1] if fault == "atoms" else symbols):
        place = [f"{value + 0.01 * (fault == 'move'):.6f}" for value in positions[atom]]
        lines.append(" ".join([symbol, *place, *(str(value) for _, forces in states for value in forces[atom])]))
    return "" if fault == "skip" else "\n".join(lines) + "\n"


if __name__ == "__main__":
    *asked, source, target = sys.argv[1:]
    faults = {length: fault for fault, _, length in (word.rpartition(":") for word in asked)}
    with open(source) as given, open(target, "w") as output:  # noqa: PTH123
        for count in given:
            next(given)
            output.write(answer([next(given).split() for _ in range(int(count))], faults))
