"""Machine-learned photodynamics with full provenance."""

__version__ = "0.4.0"
