"""Every warning's code. A warning is something to act on, and its message says how.

A notice under any other code is a note on how a figure was made, and is listed as an assumption.
"""

WARNING_CODES = frozenset(
    {
        # Of a decision.
        "api_only",
        "bursts_need_margin",
        "choice_flips_in_bracket",
        "current_fleet_short",
        "horizon_differs",
        "more_gpus_cannot_help",
        "not_replayed",
        "single_peak",
        # Of traffic.
        "coarse_series",
        "demand_understated",
        "gaps",
        "missing_tokens",
        "possible_duplicates",
        "several_models",
        "short_trace",
        # Of load tests and serving metrics.
        "lengths_unknown",
        "metrics_missing",
        "mixed_configs",
        "no_latency_target",
        "outside_tested_mixes",
        "poor_fit",
        "service_trouble",
        "short_run",
        "tests_disagree",
        "warm_prefix_cache",
        "wide_bracket",
        # Of hardware and prices.
        "above_ceiling",
        "check_hardware",
        "check_offer",
        "tight_fit",
        # Of any input.
        "check_units",
        "input_unused",
        "synthetic_data",
    }
)
