"""Kinetics and comparisons in plain sentences: what was found, and how far to trust it."""

from bisect import bisect_right
from collections.abc import Iterator

from aiida_msml.engine.analysis.lifetimes import LEAST_SAMPLE, TOLERATED_MISS
from aiida_msml.engine.analysis.spectrum import LEAST_GEOMETRIES
from aiida_msml.engine.records.kinetics import Record
from aiida_msml.engine.settings.kinetics import NO_RULE

NAMED_PRODUCTS = 4
NOTABLE_SHARE = 0.005
NOTABLE_CHANGE = 0.03
LATE = 0.75  # of the run: a product that still forms after this has no final yield
ALIKE_STARTS = SAME_TIME = 0.95
SCHEMES = {"rules": "By your rules", "bonding": "By changes in bonding"}
QUANTITIES = {
    "half_life": "half-life",
    "mean_decay_time": "mean decay time",
    "lifetime": "fitted lifetime",
    "delayed_lifetime": "lifetime after the delay",
}


def _digits(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"


def femtoseconds(found: Record) -> str:
    """Such as `53.8 fs (95 %: 51.6 to 56)`."""
    lower, upper, value = found.get("lower"), found.get("upper"), f"{_digits(found['value'])} fs"
    if lower is None:
        return value if upper is None else f"{value} (95 %: at most {_digits(upper)})"
    return (
        f"{value} (95 %: {f'at least {_digits(lower)}' if upper is None else f'{_digits(lower)} to {_digits(upper)}'})"
    )


def share(found: Record) -> str:
    return "{value:.3f} ({lower:.3f} to {upper:.3f})".format(**found)


def _percent(value: float) -> str:
    return f"{100 * value:.1f} %"


def findings(kinetics: Record, isomer: Record) -> dict[str, list[str]]:
    """The sentences on each topic, for one of the `isomers`."""
    schemes = [(scheme, isomer["products"][scheme]) for scheme in SCHEMES if scheme in isomer["products"]]
    return {
        "decay": [*_decay(kinetics, isomer), *_losses(isomer)],
        "products": [
            *_measured(isomer["measured"]),
            *(sentence for scheme, found in schemes for sentence in _yields(scheme, found)),
            *_undecided(schemes[0][1], kinetics["settings"]["settling_time"], kinetics["time"][-1]),
        ],
        "hops": [sentence for hops in isomer["hops"] if hops["map"] for sentence in _hops(kinetics["states"], hops)],
        "spectrum": [_spectrum(isomer["spectrum"])],
    }


def half_life_sentence(state: str, half_life: Record) -> str:
    if half_life["value"] is None:
        return f"{state} keeps more than half of its population for as long as it is followed."
    return f"The half-life of {state} is {femtoseconds(half_life)}."


def _decay(kinetics: Record, isomer: Record) -> Iterator[str]:
    plain, delayed = isomer["lifetime"], isomer["delayed_lifetime"]
    yield half_life_sentence(kinetics["states"][isomer["initial_state"]], isomer["half_life"])
    if mean := isomer["mean_decay_time"]:
        left = f", or more, since {_percent(rest)} are still excited" if (rest := mean["still_excited"]) > 1e-3 else ""
        yield f"The mean time in excited states is {femtoseconds(mean)}{left}."
    if plain is None and isomer["initial_state"]:
        yield f"Fewer than {LEAST_SAMPLE} trajectories reach the ground state, which is too few for a lifetime."
    elif plain and plain["quality"] == "too_short" and mean:
        yield "The decay is complete, but so far from exponential that A(1 - exp(-t/τ)) gives no lifetime."
    elif plain and plain["quality"] == "too_short":
        yield (
            f"The {isomer['followed_until']:g} fs that were followed are too short to fit A(1 - exp(-t/τ)) to the "
            "ground state's population: run for longer."
        )
    elif plain and plain["quality"] == "too_quick":
        yield "The decay is over within a step, which is too quick for a lifetime."
    elif plain:
        yield (
            f"Fitting A(1 - exp(-t/τ)) to the ground state's population gives the lifetime τ = {femtoseconds(plain)}, "
            f"with A = {plain['amplitude']['value']:.2f}. {_quality(plain)}"
        )
    if delayed:
        yield (
            f"The decay has a latency: a delayed exponential starts after {femtoseconds(delayed['delay'])}, and then "
            f"has τ = {femtoseconds(delayed)}. {_quality(delayed)}"
        )
    if isomer["trajectories"] < LEAST_SAMPLE:
        yield f"With fewer than {LEAST_SAMPLE} trajectories, times have no error bars: take them as examples."


def _quality(fit: Record) -> str:
    miss = f"it misses the population by up to {fit['largest_miss']:.2f}"
    if fit["quality"] != "good":
        return f"The fit is poor, so τ is only a scale, which changes with the length of the run: {miss}."
    return f"The fit is {'good' if fit['largest_miss'] <= TOLERATED_MISS else 'within the sampling error'}: {miss}."


def _losses(isomer: Record) -> Iterator[str]:
    half_life, total = isomer["half_life"], isomer["trajectories"]
    least, most, certain = (
        "beyond the run" if half_life.get(name) is None else f"{_digits(half_life[name])} fs"
        for name in ("least", "most", "while_certain")
    )
    if isomer["lost"]:
        worst = f"stays {least}" if least == most else f"lies between {least} and {most}"
        yield (
            f"{isomer['lost']} of {total} trajectories broke or were cut off. Each counts until then, and afterwards "
            f"follows any others in its state. Whatever they would have done, the half-life {worst}."
        )
    if isomer["uncertain"]:
        yield (
            f"The model was uncertain somewhere along {isomer['uncertain']} of {total} trajectories. Counting each "
            f"only up to there, the half-life is {certain}."
        )


def _measured(chains: dict[str, bool]) -> Iterator[str]:
    if chains:
        yield f"Your rules measure {', '.join(chains)}."
    if stray := [name for name, follows_bonds in chains.items() if not follows_bonds]:
        yield f"The atoms {' and '.join(stray)} are not bonded in a row: check that you count atoms from 0."


def _yields(scheme: str, found: Record) -> Iterator[str]:
    products = [product for product in found["products"] if product["yield"]]
    if formed := [product for product in products if product["yield"]["count"]]:
        listed = "; ".join(f"{share(product['yield'])} for {product['name']}" for product in formed[:NAMED_PRODUCTS])
        more = f"; and {len(formed) - NAMED_PRODUCTS} more" if len(formed) > NAMED_PRODUCTS else ""
        yield f"{SCHEMES[scheme]}, the quantum yields at {found['yields_at']:g} fs are {listed}{more}."
    late, end = (bisect_right(found["time"], part * found["yields_at"]) - 1 for part in (LATE, 1))
    for product in (product for product in formed[:NAMED_PRODUCTS] if product["name"] != NO_RULE):
        own = product["yield"]
        notable = max(NOTABLE_CHANGE, own["upper"] - own["value"])
        if own["highest"] - own["value"] > notable:
            yield (
                f"The yield of {product['name']} was as high as {own['highest']:.3f} at {own['highest_at']:g} fs: the "
                "hot molecule goes on reacting, so yields depend on the length of the run."
            )
        if (rise := product["populations"][end] - product["populations"][late]) > notable:
            yield (
                f"The population of {product['name']} still rose by {rise:.3f} after {found['time'][late]:g} fs, so "
                "its yield is not final: run for longer."
            )
    for product in products:
        if product["yield"]["value"] > NOTABLE_SHARE and not product["yield"]["count"]:
            yield f"Every trajectory that became {product['name']} was then lost, so that may be an artefact."
    if formed and (alike := max(product["populations"][0] for product in products)) < ALIKE_STARTS:
        yield (
            f"{SCHEMES[scheme]}, only {_percent(alike)} of the trajectories start as the same isomer, so a "
            "yield includes those that started as that product."
        )


def _undecided(found: Record, settling_time: float, duration: float) -> Iterator[str]:
    excited, settling = _percent(found["excited"]), _percent(found["settling"])
    if not found["has_yields"]:
        yield (
            f"There are no yields, because the products have not settled. At the end, {excited} of the trajectories "
            f"are still excited, and a further {settling} have decayed less than {settling_time:g} fs before "
            "(`kinetics.settling_time`). A yield needs trajectories that go on for longer in the ground state."
        )
        return
    if found["excited"] + found["settling"] > NOTABLE_SHARE:
        yield (
            f"Yields are shares of all the trajectories. {excited} are still excited and {settling} have had less than "
            f"{settling_time:g} fs in the ground state. These count towards no product yet, so any yield may grow."
        )
    if found["yields_at"] < duration:
        yield f"After {found['yields_at']:g} fs too few trajectories are left to follow."
    if found["lost_as"]:
        limits = found["products"][0]["yield"]
        yield (
            "A lost trajectory follows the others that looked like it. If it would not have, a yield can be off: "
            f"that of {found['products'][0]['name']} lies between {limits['least']:.3f} and {limits['most']:.3f} "
            "whatever the lost and the unsettled ones become."
        )


def _hops(states: list[str], hops: Record) -> Iterator[str]:
    gap = f", at a mean gap of {hops['gap']['mean']:.2f} eV" if hops["gap"] else ""
    pair = f"from {states[hops['source']]} to {states[hops['target']]}"
    count = "1 trajectory hops" if hops["trajectories"] == 1 else f"{hops['trajectories']} trajectories hop"
    yield f"{count} {pair}{gap}. The median time is {_digits(hops['median_time'])} fs."
    if classes := sorted(hops["classes"], key=lambda one: -one["count"]):
        listed = "; ".join(f"{share(one)} {one['name']}" for one in classes)
        yield f"The shares of the hop geometries {pair} are {listed}."


def _spectrum(spectrum: Record | None) -> str:
    if spectrum is None:
        return (
            f"There is no spectrum. It needs the excitation energies of {LEAST_GEOMETRIES} or more geometries that no "
            "excitation window has filtered: if the starts are such, set `kinetics.spectrum.unfiltered_starts`."
        )
    sample = f"{spectrum['samples']} unfiltered geometries, with lines {spectrum['width']:.2f} eV wide"
    if spectrum["kind"] == "cross_section":
        return f"The absorption peaks at {spectrum['peak']:.2f} eV with {max(spectrum['total']):.3g} Å², from {sample}."
    return (
        f"The density of transitions peaks at {spectrum['peak']:.2f} eV, from {sample}. Without oscillator strengths "
        "it counts dark and bright transitions alike, so it is no absorption spectrum."
    )


def comparison_findings(states: list[str], pair: Record) -> list[str]:
    """For one of a comparison's `isomers`. The ensembles are called A and B."""
    largest = pair["largest_difference"]
    sentences = [
        f"The populations {'differ by more than' if pair['differ'] else 'differ by no more than'} sampling explains "
        f"(p = {pair['p_value']:.2g}, over all states and the whole {pair['time'][-1]:g} fs). The largest difference "
        f"is {abs(largest['value']):.3f}, in {states[largest['state']]} at {largest['time']:g} fs; chance alone gives "
        f"up to {pair['by_chance']:.3f} in 19 of 20 such comparisons."
    ]
    if pair["differ"] is None:
        sentences = ["{} and {} trajectories are too few to test the populations.".format(*pair["trajectories"])]
    if len(set(starts := [states[state] for state in pair["initial_states"]])) > 1:
        sentences.append("A starts in {} and B in {}, so their half-lives are not compared.".format(*starts))
    for row in pair["lifetimes"]:
        poor = ", from poor fits" if "poor" in (row["first"].get("quality"), row["second"].get("quality")) else ""
        poor += f" to their first {pair['time'][-1]:g} fs" if poor else ""
        sentences.append(
            f"The {QUANTITIES[row['name']]} is {_digits(row['first']['value'])} fs in A and "
            f"{_digits(row['second']['value'])} fs in B{poor}. B - A is {femtoseconds(row['difference'])}, "
            f"{_verdict(row['difference'])}."
        )
    if not pair["lifetimes"]:
        sentences.append("No half-life or lifetime could be determined for both.")
    sentences += [
        f"{SCHEMES[row['by']]}, the yield of {row['name']} is {row['first']['value']:.3f} in A and "
        f"{row['second']['value']:.3f} in B. B - A is {share(row['difference'])}, {_verdict(row['difference'])}."
        for scheme in SCHEMES
        for row in [row for row in pair["yields"] if row["by"] == scheme][:NAMED_PRODUCTS]
    ]
    if not pair["yields"]:
        sentences.append("Yields are not compared, because the products have not settled in both.")
    elif min(pair["yields_at"]) < SAME_TIME * max(pair["yields_at"]):
        sentences.append(
            "Yields are taken at {:g} fs in A but at {:g} fs in B, which can part them.".format(*pair["yields_at"])
        )
    if any(pair["lost"]):
        sentences.append(
            "Trajectories that broke or were cut off count until then: {} in A, {} in B.".format(*pair["lost"])
        )
    return sentences


def _verdict(difference: Record) -> str:
    lower, upper = difference["lower"], difference["upper"]
    if lower is None and upper is None:
        return "and too few trajectories decay to test that"
    is_real = (lower is not None and lower > 0) or (upper is not None and upper < 0)
    return "which is significant" if is_real else "which may be chance"
