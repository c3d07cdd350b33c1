"""Outside formats, turned into the core types."""
