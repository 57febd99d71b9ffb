"""Machine-learned photodynamics with full provenance."""

__version__ = "0.5.0"
