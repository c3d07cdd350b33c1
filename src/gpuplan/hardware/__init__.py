"""The catalog, peak rates, memory fit and the roofline."""
