"""Exploring a potential without dynamics: crossing points, minima, minimum-energy paths and scans."""
