"""Request logs, series and described traffic."""
