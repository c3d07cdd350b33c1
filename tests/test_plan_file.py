import pytest
from helpers import CLOUD, refusal, series

import gpuplan
from gpuplan.core import units

PLAN = """\
version: 1
bucket: 1h
pools:
  chat:
    traffic: traffic.csv
    configs:
      h100: {gpu: H100, goodput_rps: 1}
offers:
  cloud:
    kind: on_demand
    gpu: H100
    price_per_gpu_hour: 4
"""


@pytest.fixture
def plan(write):
    write("in/traffic.csv", series([3600, 7200]))
    return lambda text: write("in/plan.yaml", text)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version: 1", "version: 2", "line 1: version: this gpuplan reads version 1"),
        ("1h", "60", "line 2: bucket: 60 has no unit"),
        ("1h", "1h\nbucket: 2h", "line 3: bucket: is already on line 2"),
        ("1h", "1h\nslo: {error_rate: 5}", "line 3: slo.error_rate: a bare share is a fraction"),
        ("1h", "1h\nslo: {percentile: 0.99}", "line 3: slo.percentile: '0.99' is not a percentile"),
        ("1h", "1h\ncurrent: {gpus: {clod: 2}}", "did you mean 'cloud'?"),
        (
            "traffic.csv",
            "trafic.csv",
            "line 5: pools.chat.traffic.files: in/trafic.csv: no such file",
        ),
        ("traffic.csv", "{files: traffic.csv, zone: UTC}", "did you mean 'time_zone'?"),
        (
            "traffic.csv",
            "traffic.csv\n    offers: [clouds]",
            "line 6: pools.chat.offers: no offer is called",
        ),
        ("traffic.csv", "traffic.csv\n    burst_factor: 0.2", "would size below the load"),
        (
            "    configs:",
            "    config:",
            "line 6: pools.chat.config: is not a known key; did you mean 'configs'?",
        ),
        ("    configs:", "\tconfigs:", "line 6: not valid YAML"),
        (
            ", goodput_rps: 1",
            "",
            "line 7: pools.chat.configs.h100: needs either load_tests or goodput_rps",
        ),
        ("goodput_rps: 1", "goodput_rps: 1,5", "write numbers with a decimal point"),
        ("goodput_rps: 1", "load_tests: traffic.csv", "load tests are judged against an slo"),
        ("goodput_rps: 1", "goodput_rps: 1e-12", "would need over 1,000,000 GPUs"),
        (
            "{gpu: H100",
            "{gpu: H1000",
            "no config runs on H100, which is one slip from H1000",
        ),
        ("{gpu: H100", "{gpu: B200", "no offer open to it prices B200; add one"),
        ("1h", "1h\nslo: {ttft: 500m}", "write 500ms, or 500min"),
        ("on_demand", "owned\n    term: 48m", "for months, write it like 48mo"),
        ("goodput_rps: 1", "goodput_rps: 1, weights: fp8", "needs the pool's model"),
        ("1h", "1h\ncatalog: gone.toml", "line 3: catalog: in/gone.toml: cannot be read"),
        ("on_demand", "rented", "line 10: offers.cloud.kind: 'rented' is not known"),
        (
            "on_demand",
            "on_demand\n    term: 1y",
            "line 11: offers.cloud.term: is for owned and committed offers",
        ),
        ("on_demand", "on_demand\n    max_gpus: 2\n    warm_minimum_gpus: 3", "is above max_gpus"),
        ("on_demand", "on_demand\n    gpus_per_node: 1.5", "must be a whole number"),
        (
            "hour: 4",
            "hour: -4",
            "line 12: offers.cloud.price_per_gpu_hour: '-4' must be a plain number, and not",
        ),
        ("hour: 4", "hour: 0", "above zero"),
        ("hour: 4", "hour: .nan", "is not understood"),
        ("hour: 4", "hour:", "line 12: offers.cloud.price_per_gpu_hour: has no value"),
        ("price_per_gpu_hour", "price_per_hour", "did you mean 'price_per_gpu_hour'?"),
        ("    price_per_gpu_hour: 4\n", "", "line 9: offers.cloud.price_per_gpu_hour: is missing"),
        (PLAN, "", "is empty"),
        (PLAN, "- a list", "is not a plan"),
        ("1h", "&a [*a]", "nests or repeats far more than a plan can"),
    ],
)
def test_one_mistake_gives_one_error_with_its_line_and_fix(plan, old, new, message):
    [said] = refusal(gpuplan.decide, plan(PLAN.replace(old, new))).splitlines()
    assert said.startswith("in/plan.yaml") and message in said


def test_all_mistakes_are_reported_at_once_in_order(plan):
    text = PLAN.replace("1h", "5").replace("traffic.csv", "gone.csv").replace("hour: 4", "hour: -4")
    text = text.replace(", goodput_rps: 1", "") + "polcy: {}\nversion: 1\n"
    said = refusal(gpuplan.decide, plan(text)).splitlines()
    assert [int(line.split(" line ")[1].split(":")[0]) for line in said] == [2, 5, 7, 12, 13, 14]


def test_bad_rows_in_several_files_are_reported_together(plan, write):
    write("in/traffic.csv", "timestamp,requests\n0,5\n3600,many\n")
    write("in/test.csv", "concurrency,throughput_rps\n1,-1\n")
    text = PLAN.replace("goodput_rps: 1", "load_tests: test.csv") + "slo: {ttft: 1s}\n"
    traffic, test = refusal(gpuplan.decide, plan(text)).splitlines()
    assert "line 5" in traffic and "traffic.csv, line 3" in traffic
    assert "line 7" in test and "test.csv, line 2" in test


def test_anchors_odd_names_and_other_encodings(plan):
    text = PLAN.replace("H100", "4090").replace("  cloud:", "  no: &shared")
    text += "  2026: {<<: *shared, price_per_gpu_hour: '3', kind: On-Demand, startup_delay: 0s}\n"
    decision = gpuplan.decide(plan(text.replace("\n", "\r\n").encode("utf-16")))
    assert decision.best.elastic_gpu_hours == {"2026": 1.5 * 730}


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("50ms", 0.05),
        ("2 s", 2),
        ("5m", 300),
        ("1.5h", 5400),
        ("5mo", 5 * 730 * 3600),
        ("3y", 3 * 8760 * 3600),
    ],
)
def test_durations(text, seconds):
    assert units.parse_duration_s(text) == seconds


def test_pools_of_different_periods_are_refused_with_the_two_that_differ(decide, write):
    def pool(name, day):
        write(f"{name}.csv", f"timestamp,gpus\n{day}T00:00Z,1\n{day}T01:00Z,1\n")
        return {"demand": f"{name}.csv", "gpu": "H100"}

    pools = {f"team{n}": pool("march", "2026-03-02") for n in range(7)}
    said = refusal(decide, pools | {"late": pool("april", "2026-04-06")}, {"cloud": CLOUD})
    assert "team0 from 2026-03-02 00:00 UTC to 2026-03-02 02:00 UTC" in said
    assert "late from 2026-04-06 00:00 UTC to 2026-04-06 02:00 UTC" in said
    assert "export the same period" in said
    mended = decide(pools | {"late": pool("again", "2026-03-02")}, {"cloud": CLOUD})
    assert mended.best.monthly_cost == pytest.approx(730 * 8 * 4)


def test_a_fallback_rents_the_same_gpu_in_any_spelling(decide, demand):
    spot = CLOUD | {"kind": "spot", "interruption_rate": "5%/h", "fallback": "cloud"}
    offers = {"spot": spot, "cloud": CLOUD | {"gpu": "L4"}}
    assert "fallback: rents L4; name an offer for H100" in refusal(decide, demand([1, 1]), offers)
    offers["cloud"]["gpu"] = "h100"
    assert decide(demand([1, 1]), offers).offers["cloud"].gpu == "H100"
