"""`verdi run study_models.py STUDY FOLDER`: writes its labels and models there, and prints its history as JSON."""

import json
import sys
from pathlib import Path

from aiida import orm

from aiida_msml.calculations.inputs import in_order
from aiida_msml.cli.exports import export_node
from aiida_msml.workchains.lookup import results_of

study, folder, rows = orm.load_node(int(sys.argv[1])), Path(sys.argv[2]), []
folder.mkdir(parents=True, exist_ok=True)
export_node(results_of(study)["dataset"], folder / "labels.extxyz")
for row in in_order(results_of(study)["history"]):
    export_node(orm.load_node(row["model"]), path := folder / f"iteration-{row['iteration']}.safetensors")
    rows.append({**row.get_dict(), "file": str(path), "seconds": (row.ctime - study.ctime).total_seconds()})
print(json.dumps(rows))
