"""Decay modes by the differentiable information imbalance (DII), after Banerjee et al. (2026)."""
