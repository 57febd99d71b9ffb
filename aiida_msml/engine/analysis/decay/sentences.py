"""What the search for decay modes has found, and how far to trust it, in plain words."""

from aiida_msml.engine.records.decay import LEADERS, Channel, Findings, Mode, TargetFindings
from aiida_msml.engine.settings.decay import Target

TARGET_NAMES: dict[Target, str] = {
    "gap": "gap",
    "oscillator_strength": "oscillator strength",
    "dipole": "transition dipole",
}
GRADES = ((0.4, "highly informative"), (0.7, "moderately informative"), (0.9, "weak"), (float("inf"), "very weak"))
STABLE = 0.8  # of the resamples
NOTABLE = 0.05  # a difference in DII


def grade(dii: float) -> str:
    """On the scale of Banerjee et al."""
    return next(word for limit, word in GRADES if dii < limit)


def title(findings: Findings, channel: Channel) -> str:
    several = any(other.isomer for other in findings.channels)
    return f"{channel.name}, from isomer {channel.isomer}" if several else channel.name


def in_brief(findings: Findings) -> list[str]:
    lines = [f"No decay modes were sought. {findings.problem}"] if findings.problem else []
    for channel in findings.channels:
        said = [" ".join(about_target(target, found)) for target, found in channel.targets.items()]
        lines += [f"{title(findings, channel)}: {text}" for text in said or [why_unranked(channel)]]
    return lines


def why_unranked(channel: Channel) -> str:
    return channel.problem or "The trajectories have none of the `targets`, or those never change."


def about_hotspots(channel: Channel) -> str:
    if (hotspots := channel.hotspots) is None or hotspots.threshold is None:
        return (
            "Too few frames follow the hop to compare the two states, so the pairs of atoms that vary most were kept."
        )
    kept = f" The {len(hotspots.kept)} most divergent were kept." if len(hotspots.kept) < hotspots.above else ""
    return (
        f"{hotspots.above} of {len(hotspots.pairs)} distinct pairs of atoms differ between the two states by a "
        f"Jensen-Shannon divergence above {hotspots.threshold:.3f}.{kept}"
    )


def about_target(target: Target, found: TargetFindings) -> list[str]:
    name, significant = TARGET_NAMES[target], found.significant
    if not found.modes:
        return [f"No pair of atoms is a hotspot, and without the direct search nothing is ranked for the {name}."]
    first = found.modes[0]
    scores = f"DII {first.dii:.2f} +- {first.error:.2f}, against {first.null:.2f} by chance"
    if not significant:
        return [f"No coordinate predicts the {name} significantly (the best has {scores})."]
    lines = [f"The {name} follows the {first.motion.name} most closely ({scores}: {grade(first.dii)}).", _moves(first)]
    if others := significant[1:LEADERS]:
        listed = " and the ".join(mode.motion.name for mode in others)
        lines.append(f"With the {listed}, the DII falls to {others[-1].dii:.2f}.")
    stability = "" if first.first_share >= STABLE else " only, so the order is not settled"
    lines.append(f"The leader comes first in {first.first_share:.0%} of the resamples{stability}.")
    if not first.from_five_steps:
        lines.append("Only the direct search found it.")
    if (collective := found.principal_components) and min(collective.dii) < significant[-1].dii - NOTABLE:
        lines.append(f"Principal components reach {min(collective.dii):.2f}, so the motion is a collective one.")
    return lines


def _moves(mode: Mode) -> str:
    digits = 0 if mode.motion.unit == "degrees" else 2
    return (
        f"Its median goes from {mode.at_start:.{digits}f} {mode.motion.unit} at the start to "
        f"{mode.at_hops:.{digits}f} at the hops."
    )
