"""Checks of imported data, which name the frames that look wrong."""
