"""The study of methaniminium.yaml, from Python. After `msml setup`: verdi run methaniminium.py"""

import sys
from pathlib import Path

from aiida import orm
from aiida.engine import submit
from aiida.plugins import WorkflowFactory

from aiida_msml.data_types import read_structure

builder = WorkflowFactory("msml.study").get_builder_from_protocol(
    code=orm.load_code("msml@localhost"),
    structures=read_structure(Path(sys.argv[0]).with_suffix(".xyz")),
    overrides={
        "reference": {
            "method": "casscf",
            "basis": "6-31G",
            "states": 2,
            "active_space": {"electrons": 12, "orbitals": 7},
        },
        "dynamics": {"duration": 100, "stop_after_ground_state": 5},
    },
)
study = submit(builder)
print(f"Submitted {study.pk}. Follow it with `msml status {study.pk} --follow`, then run `msml report {study.pk}`.")
