"""A decision as a workbook whose formulas restate the billing rules, so that it can be audited."""
