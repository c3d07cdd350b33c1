"""Shared types, units, errors and warnings."""
