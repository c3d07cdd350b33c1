"""Prometheus metrics, from a server or a saved reply, as a traffic series and serving metrics."""
