"""What models and datasets are searched by. It is applied in Python, so that every database gives the same answer."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from ase.data import chemical_symbols
from ase.formula import Formula

from aiida_msml.engine.errors import InputError

MAX_FORMULA_LENGTH = 200
ELEMENTS = {symbol.lower(): symbol for symbol in chemical_symbols[1:87]}  # up to radon


def parse_formula(text: str) -> tuple[str, int | None]:
    """The Hill formula, and the charge if signs at the end give one: `H2C=NH2+` is CH4N with charge 1."""
    refusal = InputError(f"`{text}` is no formula: write one such as C6H6, (CH3)2CO or CH2NH2+.")
    plain = re.sub(r"[\s=#≡]", "", unicodedata.normalize("NFKC", text)).replace("\N{MINUS SIGN}", "-")
    body = plain.rstrip("+-")
    signs = plain[len(body) :]
    body = body.translate(str.maketrans("[]", "()", "-"))
    if not re.fullmatch(rf"[A-Za-z(][A-Za-z0-9()]{{0,{MAX_FORMULA_LENGTH}}}", body):
        raise refusal
    body = re.sub("[A-Za-z]+", lambda letters: _as_symbols(letters[0]), body)
    try:
        counts = Formula(body, strict=True).count()
    except ValueError:
        raise refusal from None
    if not (hill := Formula.from_dict({symbol: count for symbol, count in counts.items() if count}).format("hill")):
        raise refusal
    return str(hill), signs.count("+") - signs.count("-") if signs else None


def _as_symbols(letters: str) -> str:
    """Letters in the wrong case are mended if they can be read in one way only."""
    if all(symbol in chemical_symbols for symbol in re.findall(".[a-z]?", letters)):
        return letters
    readings = list(islice(_readings(letters.lower()), 2)) if len(letters) <= 16 else []
    if len(readings) > 1:
        raise InputError(f"`{letters}` could be {readings[0]} or {readings[1]}: write the formula with capitals.")
    return readings[0] if readings else letters


def _readings(letters: str) -> Iterator[str]:
    if not letters:
        yield ""
    for width in (1, 2):
        if len(letters) >= width and letters[:width] in ELEMENTS:
            yield from (ELEMENTS[letters[:width]] + rest for rest in _readings(letters[width:]))


class Criteria:
    """One and the same molecule of a node must have the formula, level and state count, as far as they are given."""

    def __init__(
        self,
        formula: str | None = None,
        level: str | None = None,
        states: int | None = None,
        max_errors: Mapping[str, float | None] | None = None,
    ) -> None:
        self._bounds = {name: bound for name, bound in (max_errors or {}).items() if bound is not None}
        hill, charge = (None, None) if formula is None else parse_formula(formula)
        wanted = {"formula": hill, "charge": charge, "states": states}
        self._equal = {name: value for name, value in wanted.items() if value is not None}
        # Whole words, so that 6-31G does not find 6-31G*.
        self._level = re.compile(rf"(?<!\w){re.escape(level.strip())}(?![\w*+])", re.IGNORECASE) if level else None

    def met_by(self, attributes: Mapping[str, Any]) -> bool:
        errors = attributes.get("errors", {})
        accurate = all(errors.get(name) is not None and errors[name] <= bound for name, bound in self._bounds.items())
        # An ensemble is its own one system. So is a model from another program, which has only its state count.
        return accurate and any(map(self._fits, attributes.get("systems") or [attributes]))

    def _fits(self, system: Mapping[str, Any]) -> bool:
        at_level = self._level is None or self._level.search(system.get("level") or "unknown")
        return bool(at_level) and all(system.get(name) == value for name, value in self._equal.items())
