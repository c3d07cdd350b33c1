"""Load-test results. Each format is one file here and one entry in `formats.py`."""
