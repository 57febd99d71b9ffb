"""The one loop that moves every kind of trajectory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from aiida_msml.engine.arrays import Array
from aiida_msml.engine.dynamics.hops import HoppingRule, Hops
from aiida_msml.engine.dynamics.integrators import Verlet
from aiida_msml.engine.dynamics.parts import Part, Table, as_table
from aiida_msml.engine.dynamics.recorder import Recorder
from aiida_msml.engine.dynamics.stops import Stop, any_of
from aiida_msml.engine.dynamics.swarm import Swarm
from aiida_msml.engine.records.ensemble import Outcome

# Sees the swarm before, at and after a step, ahead of any hop at that step.
Observer = Callable[[Swarm, Swarm, Swarm, int], None]


@dataclass
class Propagator:
    """Between calls it stands at `step`, which the stops have not yet judged and the recorder has not yet seen."""

    integrator: Verlet
    recorder: Recorder
    stops: Sequence[Stop]  # where several fire at once, the first names the outcome
    hopping: HoppingRule | None = None
    observers: list[Observer] = field(default_factory=list)
    step: int = field(init=False, default=0)
    before: Swarm = field(init=False)
    now: Swarm = field(init=False)

    def start(self, swarm: Swarm) -> None:
        self.integrator.start(swarm)
        self.before = self.now = swarm

    def run(self, until: int, interrupted: Callable[[], bool]) -> None:
        """Go on to that step, unless all trajectories end or it is interrupted first."""
        while self.step < until and self._judge():
            before, now, step = self.before, self.now, self.step
            after = self.integrator.advance(now)
            if step:
                for observe in self.observers:
                    observe(before, now, after, step)
                if self.hopping and (hops := self.hopping.draw(before, now, after, step)):
                    self.recorder.record_hops(now, hops, step)
                    self._hop(now, after, hops)
            self.recorder.record(now, step)
            self.before, self.now, self.step = now, after, step + 1
            if interrupted():
                break

    def finish(self) -> None:
        if len(self.now):
            self._judge(last=True)

    @property
    def steps_taken(self) -> int:
        """By all its trajectories together."""
        return int(self.recorder.endings["step"].sum(dtype=np.int64)) + self.step * len(self.now)

    def state(self) -> Table:
        size, backend = len(self.recorder.endings), self.integrator.potential.backend
        columns = {"running": np.isin(np.arange(size), backend.get(self.now.slots))}
        for when, swarm in (("before", self.before), ("now", self.now)):
            columns |= {f"{when}.{name}": values for name, values in swarm.by_slot(size, backend).items()}
        for name, values in self._memory():
            columns[name] = values if isinstance(values, np.ndarray) else backend.get(values)
        return as_table(columns)

    def restore(self, state: Table, step: int) -> None:
        """In place of `start`."""
        put, slots = self.integrator.potential.backend.put, np.flatnonzero(state["running"])

        def swarm(prefix: str) -> Swarm:
            own = [name for name in state.dtype.names or () if name.startswith(prefix)]
            arrays = {name.removeprefix(prefix): put(state[name][slots]) for name in own}
            return Swarm(put(slots), put(np.arange(len(slots))), **arrays)

        self.before, self.now, self.step = swarm("before."), swarm("now."), step
        for name, values in self._memory():
            values[...] = state[name] if isinstance(values, np.ndarray) else put(state[name])

    def _memory(self) -> Iterator[tuple[str, Array]]:
        for part in (self.integrator, self.hopping, *self.stops, *self.observers):
            if isinstance(part, Part):
                yield from part.memory()

    def _judge(self, last: bool = False) -> bool:
        """Let the trajectories go that end at this step, and say whether any is left."""
        now, step = self.now, self.step
        verdicts = {outcome: mask for stop in self.stops for outcome, mask in stop(now, step).items()}
        if last:
            verdicts[Outcome.COMPLETED] = now.index >= 0
        if not verdicts or not (ending := any_of(verdicts)).any():
            return True
        get = self.integrator.potential.backend.get
        outcomes = np.select([get(mask[ending]) for mask in verdicts.values()], list(verdicts))
        self.recorder.record_endings(now[ending], outcomes, step)
        self.before, self.now = self.before[~ending], now[~ending]
        return len(self.now) > 0

    def _hop(self, now: Swarm, after: Swarm, hops: Hops) -> None:
        """A hop shows one step late, so that step is taken again on the new surface."""
        put, changed = self.integrator.potential.backend.put, ~hops.frustrated | hops.reverses
        if not changed.any():
            return
        rows = put(hops.rows[changed])
        hopped = now[rows]
        hopped.states = put(np.where(hops.frustrated, hops.sources, hops.targets)[changed])
        hopped.velocities = put(hops.velocities[changed])
        self.integrator.start(hopped)
        now[rows] = hopped
        after[rows] = self.integrator.advance(hopped)
