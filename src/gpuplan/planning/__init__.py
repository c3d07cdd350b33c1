"""Choosing a fleet and explaining the choice."""
