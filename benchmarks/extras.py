"""What couplings and oscillator strengths add to the time of a CASSCF label."""

from aiida_msml.engine.records.frames import EXTRAS
from benchmarks.labelling import DISPLACEMENT, _geometries_file, _guide_file, large_problem, our_labels
from benchmarks.table import Row


def labelling_extras(session):
    """Fulvene SA2-CASSCF(6,6)/6-31G* with both gradients, without and with the coupling and oscillator strength."""
    problem = large_problem(session)
    files = {"geometries": _geometries_file(session, problem, 1, DISPLACEMENT), "guides": _guide_file(session, problem)}
    settings = {"reference": {**problem.reference, "extras": EXTRAS}}
    yield Row(f"{problem.title}, gradients", "s", our_labels(session, problem, 1)["seconds"])
    yield Row("The same with extras", "s", session.run_job("with extras", "label", settings, files)["seconds"])
