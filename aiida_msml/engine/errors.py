"""The errors that the engine raises on purpose."""


class InputError(ValueError):
    """The user's input cannot work. The message is one sentence that says what to change."""


class CalculationError(RuntimeError):
    """Valid input gave no usable result, such as a window in which no sample absorbs."""


class OptimisationError(CalculationError):
    """One search for a geometry failed. Others in the same job may still succeed."""


class DivergedError(CalculationError):
    """Training blew up, which a lower learning rate may cure."""


class OutOfTimeError(CalculationError):
    """The job's wall time is about to end. What can be resumed has been saved."""


class TerminatedError(CalculationError):
    """The job was sent SIGTERM. What can be resumed has been saved."""
