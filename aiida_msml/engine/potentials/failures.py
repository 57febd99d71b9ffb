"""Why a geometry has no label, in the same words for every method and program."""

NOT_CONVERGED = "not converged"
ACTIVE_SPACE_LOST = "active space lost"
BAD_GEOMETRY = "bad geometry"
CRASHED = "crashed"


class LabelError(Exception):
    """The text is a fixed reason, by which failures are counted, and then a colon and the detail."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(f"{reason}: {detail}")
