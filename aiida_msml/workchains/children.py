"""Submitting a child once only, though a daemon that dies in mid-step takes that step again."""

from functools import cached_property
from typing import Any

from aiida import orm
from aiida.engine import ProcessState, WorkChain


class SubmitsOnce(WorkChain):
    """A child that is newer than the workchain's checkpoint was submitted by the step that is being taken again."""

    def submit(self, process: Any, inputs: dict[str, Any] | None = None, **more: Any) -> Any:
        name = {**(inputs or {}), **more}["metadata"]["call_link_label"]
        earlier = self._unrecorded.get(name)
        child = earlier.pop(0) if earlier else super().submit(process, inputs, **more)
        self.ctx.newest_child = max(child.pk or 0, self.ctx.get("newest_child", 0))
        return child

    @cached_property
    def _unrecorded(self) -> dict[str, list[orm.ProcessNode]]:
        query = orm.QueryBuilder().append(orm.WorkChainNode, filters={"id": self.node.pk}, tag="caller")
        query.append(
            (orm.WorkChainNode, orm.CalcJobNode),
            with_incoming="caller",
            filters={"id": {">": self.ctx.get("newest_child", 0)}},
            project="*",
            edge_project="label",
            tag="child",
        )
        running: dict[str, list[orm.ProcessNode]] = {}
        for child, name in query.order_by({"child": "id"}).all():
            if child.process_state in (None, ProcessState.CREATED):
                # Nothing tells whether the broker has heard of it, so it could wait for ever.
                child.set_process_state(ProcessState.KILLED)
                child.set_process_status("Never started: the daemon stopped as it was submitted.")
                child.delete_checkpoint()
                child.seal()
            elif not child.is_killed:
                running.setdefault(name, []).append(child)
        return running
