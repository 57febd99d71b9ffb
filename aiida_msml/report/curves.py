"""Curves with their bands: state populations, isomer populations and spectra."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import FormatStrFormatter

from aiida_msml.engine.analysis.findings import SCHEMES
from aiida_msml.engine.analysis.lifetimes import WINDOW_HALF_LIVES, rise
from aiida_msml.engine.records.kinetics import Record
from aiida_msml.report.charts import COLOURS, Chart, literal, panels

BAND = ("populations", "lower", "upper")
LEAST_DRAWN = 0.005  # of a product's population, at its highest
FITS = {"lifetime": ("exponential fit", "--"), "delayed_lifetime": ("delayed fit", ":")}
SPECTRA = {
    "cross_section": ("Cross-section (Å²)", "Absorption cross-section of the nuclear ensemble"),
    "density_of_transitions": ("Transitions per eV", "Density of transitions, without oscillator strengths"),
}


def band_columns(name: str, band: Sequence[Any]) -> dict[str, Any]:
    """A curve and its two limits, in which None becomes NaN."""
    return dict(zip((name, f"{name} lower", f"{name} upper"), np.array(band, dtype=float), strict=True))


def draw_band(panel: Any, x: Any, name: str, band: Sequence[Any], **style: Any) -> dict[str, Any]:
    """Gives the columns of what it has drawn."""
    curve, lower, upper = (columns := band_columns(name, band)).values()
    [line] = panel.plot(x, curve, label=literal(name), **style)
    panel.fill_between(x, lower, upper, color=line.get_color(), alpha=0.22, linewidth=0)
    return columns


def over_time(panel: Any, time: Sequence[float], half_life: float | None = None) -> None:
    """A run that is far longer than its decay gets a logarithmic axis, or the decay would not be seen."""
    if half_life and time[-1] > WINDOW_HALF_LIVES * half_life:
        panel.set_xscale("symlog", linthresh=10 ** np.ceil(np.log10(half_life)))
        panel.xaxis.set_major_formatter(FormatStrFormatter("%g"))
    scale = "" if panel.get_xscale() == "linear" else ", logarithmic beyond the first mark"
    panel.set(xlabel=f"Time (fs){scale}", xlim=(0, time[-1] or None))


def _finish(panel: Any, time: Sequence[float], isomer: Record) -> None:
    over_time(panel, time, isomer["half_life"]["value"])
    panel.set(ylabel="Population", ylim=(-0.02, 1.05))
    count = len(panel.get_legend_handles_labels()[0])
    panel.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5), ncols=1 + count // 13)


def populations(name: str, time: Any, states: Sequence[str], isomer: Record) -> Chart:
    figure, [panel] = panels(1, height=3.6)
    time = np.array(time)
    columns = {"time (fs)": time}
    for state, *band in zip(states, *(isomer[part] for part in BAND), strict=True):
        if state == states[0] or np.nanmax(np.array(band[0], dtype=float)) > 0:  # empty states would hide the others
            draw_band(panel, time, state, band)
        columns |= band_columns(state, band)
    for key, (label, style) in FITS.items():
        if (fit := isomer.get(key)) and fit["value"]:
            curve = fit["amplitude"]["value"] * rise(time, fit["value"], fit["delay"]["value"])
            columns[label] = np.where(time <= isomer["followed_until"] + 1e-3, curve, np.nan)
            panel.plot(time, columns[label], style, color="black", linewidth=1.1, label=label)
    _finish(panel, time, isomer)
    return Chart.of(name, figure, "State populations against time, with 95 % bands", columns)


def isomers(name: str, scheme: str, found: Record, isomer: Record) -> Chart:
    """The table has the rare products too."""
    figure, [panel] = panels(1, height=3.2)
    columns = {"time (fs)": found["time"]}
    for product in found["products"]:
        band = [product[part] for part in BAND]
        if len(panel.lines) < len(COLOURS) and max(filter(None, band[0]), default=0) >= LEAST_DRAWN:
            draw_band(panel, found["time"], product["name"], band)
        columns |= band_columns(product["name"], band)
    _finish(panel, found["time"], isomer)
    return Chart.of(
        name, figure, f"Isomer populations {SCHEMES[scheme].lower()}, in any state, with 95 % bands", columns
    )


def spectrum(name: str, states: Sequence[str], found: Record) -> Chart:
    figure, [panel] = panels(1, height=3.0)
    label, alt = SPECTRA[found["kind"]]
    band = [found[part] for part in ("total", "lower", "upper")]
    columns = {"energy (eV)": found["energy"], **draw_band(panel, found["energy"], label, band)}
    if len(found["states"]) > 1:
        for state, curve in zip(found["states"], found["bands"], strict=True):
            columns[f"to {states[state]}"] = curve
            panel.plot(found["energy"], curve, "--", linewidth=1, label=literal(f"to {states[state]}"))
        panel.legend(handles=panel.lines[1:13], frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    panel.set(xlabel="Photon energy (eV)", ylabel=label, ylim=(0, None))
    return Chart.of(name, figure, f"{alt}, with its 95 % band", columns)
