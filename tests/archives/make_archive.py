"""Runs a tiny study in a profile of its own, and writes it as an archive that says nothing about this computer.

    python tests/archives/make_archive.py tests/archives/study-VERSION.aiida

Add an archive for a release, and never replace one: the tests hold every later version to all of them.
"""

import getpass
import hashlib
import os
import platform
import sqlite3
import sys
import tempfile
import zipfile
from contextlib import closing
from pathlib import Path

DATABASE, FILES = "db.sqlite3", "repo/"
POSITIONS = [[0, 0, 0], [1.58, 0.66, 0], [1.58, -0.66, 0]]
STUDY = {
    "reference": {"method": "morse", "coupling": 0.15},
    "training": {
        "network": {"hidden": [8]},
        "descriptor": {"radial_shifts": 8, "angular_shifts": 2, "sections": 2},
        "optimiser": {"kind": "adamw"},  # no eigenvectors, which another CPU may choose differently
    },
    "dynamics": {"trajectories": 4, "duration": 15, "time_step": 0.5, "geometry_interval": 5},
    "learning": {
        "initial_set": {"step": 10, "max_points": 20, "training_steps": 5, "folds": 2},
        "training_steps": 60,
        "threshold_floor": 0,
        "threshold_deviations": 0.01,
        "trajectories": 6,
        "gap_driven_trajectories": 0,
        "trust": {"frames": 4},
        "max_iterations": 2,
    },
}


def run_study(scratch, archive):
    os.environ["AIIDA_PATH"] = str(scratch)
    from aiida import load_profile, orm
    from aiida.engine import run_get_node
    from aiida.manage.configuration import create_profile, get_config
    from aiida.tools.archive import create_archive
    from ase import Atoms

    from aiida_msml.calculations.base import job_options
    from aiida_msml.workchains import StudyWorkChain

    storage = {"storage_backend": "core.sqlite_dos", "storage_config": {}}
    config = get_config(create=True)
    profile = create_profile(config, name="fixture", email="user@example.org", **storage)
    config.set_option("runner.poll.interval", 1, scope=profile.name)
    load_profile(profile)
    computer = orm.Computer("gone", "gone.invalid", "", "core.local", "core.direct", str(scratch / "work")).store()
    computer.set_minimum_job_poll_interval(0.5)
    computer.configure(safe_interval=0, use_login_shell=False)
    code = orm.InstalledCode(computer, str(Path(sys.executable).with_name("msml-engine")), label="msml").store()
    structure = orm.StructureData(ase=Atoms("SO2", POSITIONS))
    builder = StudyWorkChain.get_builder_from_protocol(code, structure, overrides=STUDY, options=job_options(1))
    builder.metadata.label = archive.stem
    study = run_get_node(builder).node
    if "start" not in study.outputs.model.creator.inputs:
        sys.exit("The study's model is not a warm start: change the settings in this script.")
    create_archive([study], archive, include_logs=False)  # a log entry names its source file's path


def anonymise(source, target, scratch):
    """A file's name in an archive is the hash of its content, so the database gets the new names too."""
    changes = {
        str(scratch): "/gone",
        str(Path(sys.executable).parent): "/gone/bin",
        f'"{platform.node()}"': '"gone"',
        f'"{getpass.getuser()}"': '"user"',
    }

    def changed(text):
        for old, new in changes.items():
            text = text.replace(old, new)
        return text

    members, renamed = {}, {}
    with zipfile.ZipFile(source) as archive:
        for name in archive.namelist():
            content = archive.read(name)
            if name != DATABASE and content.isascii():
                content = changed(content.decode()).encode()
            if name.startswith(FILES):
                renamed[name.removeprefix(FILES)] = key = hashlib.sha256(content).hexdigest()
                name = FILES + key
            members[name] = content
    changes.update({old: new for old, new in renamed.items() if old != new})
    with closing(sqlite3.connect(":memory:")) as old, closing(sqlite3.connect(":memory:")) as new:
        old.deserialize(members[DATABASE])
        new.executescript(changed("\n".join(old.iterdump())))
        members[DATABASE] = new.serialize()
    with zipfile.ZipFile(target, "x", zipfile.ZIP_DEFLATED, compresslevel=9) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


if __name__ == "__main__":
    [target] = map(Path, sys.argv[1:])
    if target.exists():
        sys.exit(f"{target} exists: choose another name.")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder).resolve()
        run_study(scratch, scratch / target.name)
        anonymise(scratch / target.name, target, scratch)
