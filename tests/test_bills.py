"""Reading bills. Every bill here is synthetic."""

import gzip
import json
from pathlib import Path

import duckdb
import pytest
from bill_samples import at, aws, azure, covered, day, focus, google, plain, row, storage, unused
from helpers import codes, refusal, warned

import gpuplan
from gpuplan.hardware.catalog import built_in_data, load_catalog
from gpuplan.plan.file.document import load
from gpuplan.readers.bills.statement import read_bills
from gpuplan.readers.files import find

P5 = "p5.48xlarge"
H100 = "Nvidia H100 80GB GPU running in Americas"


@pytest.fixture
def read(write):
    def read(*bills, currency="USD"):
        texts = (focus(bill) if isinstance(bill, list) else bill for bill in bills)
        files = [write(f"bill-{number}.csv", text) for number, text in enumerate(texts)]
        bill = read_bills(find(files), currency)
        left = [each.cost for each in bill.unmatched if each.currency == bill.currency]
        assert sum(s.cost for s in bill.spends) + sum(left) == pytest.approx(bill.total_cost)
        return bill

    return read


def totals(bill):
    """By name and kind: GPU-hours, cost and unused GPU-hours."""
    sums = {}
    for spend in bill.spends:
        before = sums.get((spend.name, spend.kind), (0, 0, 0))
        amounts = spend.gpu_hours, spend.cost, spend.unused_gpu_hours
        sums[spend.name, spend.kind] = tuple(
            round(a + b, 6) for a, b in zip(before, amounts, strict=True)
        )
    return sums


def left_out(bill):
    return {each.reason: round(each.cost, 6) for each in bill.unmatched}


def test_each_provider_names_its_gpus_in_its_own_place(read):
    details = json.dumps({"InstanceType": "g6e.12xlarge", "GpuCount": 4, "x_License": "Included"})
    bill = read(
        [
            aws(P5, 24, 2400),
            aws("g5.12xlarge", 10, 20, usage="SpotUsage", ChargeDescription=None),
            row("AWS", "SageMaker hosting ml.g6.xlarge", 2, 3),
            row("AWS", "Compute", 3, 30, SkuPriceDetails=details),
            row("AWS", "m7i.large", 3, 1, SkuPriceDetails='{"GpuCount": 0}', SkuId="NC4QXZ8Y2K7M"),
            azure("NC80adis H100 v5", 24, 300),
            azure("ND96isrH100v5 Spot", 1, 20),
            row("Microsoft", "Virtual Machines Av2 Series - A2 v2 - 2 core", 24, 2),
            google("Nvidia L4 GPU attached to Spot Preemptible VMs running in Americas", 5, 1),
            row("Oracle", "Compute - GPU", 192, 1920, SkuId="B98415", PricingUnit="GPU Hours"),
            row("Acme", "NVIDIA H100 80GB PCIe", 7, 14, PricingUnit="GPU-Hours"),
        ]
    )
    assert {(s.name, s.gpu, s.kind, s.gpu_hours, s.cost, s.gpus_per_node) for s in bill.spends} == {
        ("aws p5.48xlarge", "H100-SXM", "on_demand", 24 * 8, 2400, 8),
        ("aws g5.12xlarge", "A10G", "spot", 10 * 4, 20, 4),
        ("aws ml.g6.xlarge", "L4", "on_demand", 2, 3, 1),
        ("aws g6e.12xlarge", "L40S", "on_demand", 3 * 4, 30, 4),
        ("azure NC80adis_H100_v5", "H100-NVL", "on_demand", 24 * 2, 300, 2),
        ("azure ND96isr_H100_v5", "H100-SXM", "spot", 8, 20, 8),
        ("google g2", "L4", "spot", 5, 1, None),
        ("oracle BM.GPU.H100.8", "H100-SXM", "on_demand", 192, 1920, 8),
        ("Acme H100-PCIe", "H100-PCIe", "on_demand", 7, 14, None),
    }
    assert left_out(bill) == {"not GPUs": 3} and not bill.warnings


def test_the_table_names_the_catalogs_cards():
    data = built_in_data("instances")
    cards = {gpu for each in data["sizes"].values() for gpu in each}
    cards |= {entry["gpu"] for each in data["per_gpu"].values() for entry in each}
    assert cards - load_catalog().gpus.keys() == {"V100-SXM2-32GB", "V100-PCIe-16GB", "GB300"}


def test_what_only_looks_like_a_gpu_is_a_warning_with_its_total(read):
    strangers = [aws("p9.96xlarge", 1, 700), aws("g6f.large", 1, 3), azure("NV6ads A10 v5", 1, 2)]
    bill = read([*strangers, google("Nvidia Z900 GPU running in Paris", 1, 95), storage(5)])
    assert not bill.spends
    assert "$800.00" in warned(bill, "check_hardware") and "p9.96xl" in warned(
        bill, "check_hardware"
    )


def test_units_that_are_not_an_hour(read):
    bill = read(
        [
            aws("g5.xlarge", 7200, 1, PricingUnit="Seconds"),
            aws("g5.2xlarge", 90, 1, PricingUnit="Minutes"),
            aws("g5.4xlarge", 0.5, 1, PricingUnit="Days"),
            aws("g5.8xlarge", 0.01, 1, PricingUnit="Months"),  # of March's 744 hours
            aws("g5.16xlarge", 9, 1, PricingUnit="Count", ConsumedQuantity=3, ConsumedUnit="Hrs"),
            azure("NC4as T4 v3", 0.24, 1, PricingUnit="100 Hours", x_PricingBlockSize=100),
            azure("NC8as T4 v3", 2, 1, x_PricingBlockSize=10),
            aws(P5, None, 50),
        ]
    )
    assert sorted(s.gpu_hours for s in bill.spends) == [1.5, 2, 3, 7.44, 12, 20, 24]
    assert "$50.00" in warned(bill, "check_units")


def test_an_instances_other_charges_are_not_its_hours(read):
    bill = read(
        [
            aws(P5, 24, 2400),
            aws(P5, 24, 1, usage="EBSOptimized"),
            aws(P5, 24, 2, usage="SoftwareUsage"),
            aws(P5, 24, 4, ServiceName="Amazon Elastic MapReduce"),
            aws(P5, 500, 8, PricingUnit="GB"),
            aws(P5, 24, 16, ChargeDescription="EKS Auto Mode management of p5.48xlarge"),
            aws(P5, 24, 240, ChargeCategory="Tax"),
            aws(P5, None, -100, ChargeCategory="Credit"),
        ]
    )
    assert totals(bill) == {("aws p5.48xlarge", "on_demand"): (192, 2400, 0)}
    extras = "licences, disks and other extras of GPU instances"
    assert left_out(bill) == {extras: 31, "tax": 240, "credits": -100}
    assert bill.total_cost == 2571


def test_a_prepayment_counts_by_the_hours_that_it_buys(read):
    year = {"ChargeCategory": "Purchase", "BilledCost": 350_400, "CommitmentDiscountId": "ri"}
    rows = [aws(P5, 8760, 0, hours=8760, **year), aws(P5, 18, 720, **covered("ri"))]
    bill = read([*rows, unused("ri", 240)])  # at 40 an hour, 6 hours of 8 GPUs
    assert totals(bill) == {("aws p5.48xlarge", "committed"): (192, 960, 48)}
    assert bill.hours == {day(0): 24} and not bill.warnings


def test_a_savings_plans_unused_part_is_shared_as_its_use_was(read):
    rows = [aws(P5, 15, 600, **covered("sp")), aws("m7i.large", 99, 200, **covered("sp"))]
    rows += [
        unused("sp", 160),
        unused("idle", 70),
        aws("g5.xlarge", 24, 12, **covered("x", "Unused")),
    ]
    bill = read(rows)
    # GPUs took 600 of 800, so 120 of the 160: at 5 a GPU-hour, 24 hours.
    assert totals(bill) == {
        ("aws p5.48xlarge", "committed"): (144, 720, 24),
        ("aws g5.xlarge", "committed"): (24, 12, 24),
    }
    assert left_out(bill)["unused commitment that is not for GPUs"] == 40
    assert "$70.00" in warned(bill, "check_offer")


def test_reserved_capacity_is_paid_for_used_or_not(read):
    fee = {"ChargeCategory": "Purchase", "usage": "CapacityBlockFee"}
    bill = read(
        [
            aws(P5, 20, 2000, CapacityReservationStatus="Used"),
            aws(P5, 3, 300, CapacityReservationStatus="Unused"),
            aws(P5, 1, 100, usage="UnusedBox"),
            aws(P5, 24, 0, usage="Reservation"),
            aws("p5e.48xlarge", 24, 0, ChargeDescription="Capacity Block p5e.48xlarge"),
            aws("p5e.48xlarge", 1, 9000, hours=240, **fee),
            aws("p4d.24xlarge", 1, 5000, hours=1, **fee),
            aws("p4d.24xlarge", 1, 0),
        ]
    )
    assert totals(bill) == {
        ("aws p5.48xlarge", "on_demand"): (192, 2400, 32),
        ("aws p5e.48xlarge", "committed"): (192, 900, 0),  # one day of ten
        ("aws p4d.24xlarge", "on_demand"): (8, 0, 0),
    }
    said = warned(bill, "check_offer")
    assert "$5,000" in said and said.count("cost nothing") == 1 and "p4d.24xlarge has hours" in said


def test_googles_cores_and_memory_are_part_of_the_gpus_price(read):
    bill = read(
        [
            google("Nvidia Tesla A100 GPU running in Americas", 24, 70),
            google("Nvidia Tesla A100 80GB GPU running in Americas", 72, 280),
            google("A2 Instance Core running in Americas", 1152, 36),
            google("A2 Instance Ram running in Americas", 9, 4, PricingUnit="gibibyte hour"),
            google("N2 Instance Core running in Americas", 24, 1),
            google("G2 Instance Core running in Americas", 24, 2),
        ]
    )
    assert totals(bill) == {  # the 40 are shared 1 to 3
        ("google a2-highgpu", "on_demand"): (24, 80, 0),
        ("google a2-ultragpu", "on_demand"): (72, 310, 0),
    }
    assert "$2.00" in warned(bill, "check_hardware")


@pytest.mark.parametrize("credits_apart", [False, True])
def test_googles_committed_hours_count_once(read, credits_apart):
    rows = [google(f"Commitment v1: {H100} for 1 Year", 192, 1152, start) for start in (0, 24)]
    for start, hours, credit in ((0, 144, 1440), (24, 240, 1920)):  # at 10 on demand
        rows.append(google(H100, hours, 10 * hours - credit * (not credits_apart), start))
        rows += [google(H100, None, -credit, start, ChargeCategory="Credit")] * credits_apart
    assert [(s.kind, s.gpu_hours, s.cost, s.unused_gpu_hours) for s in read(rows).spends] == [
        ("committed", 192, 1152, 48),
        ("committed", 192, 1152, 0),
        ("on_demand", 48, 480, 0),
    ]


def test_a_correction_belongs_to_the_day_that_it_corrects(read):
    fix = {"ChargeClass": "Correction"}
    rows = [aws(P5, 24, 2400), aws(P5, 24, 2400, 24), aws(P5, -4, -400, **fix)]
    bill = read([*rows, aws(P5, 24, -50, 24, **fix), aws(P5, -1, -100, -240, **fix)])
    assert [(s.day, s.gpu_hours, s.cost) for s in bill.spends] == [
        (day(0), 160, 2000),
        (day(1), 192, 2350),  # a lower price for the same hours
    ]
    assert left_out(bill) == {"GPU costs outside the hours that the bill covers": -100}
    assert bill.hours.keys() == {day(0), day(1)}


def test_each_providers_spelling_of_a_time(read):
    ends = ["T01:00Z", "T01:00:00.000Z", " 01:00:00 UTC", "T03:00:00+02:00", "T00:59:59Z"]
    bill = read([aws(P5, 1, 1, ChargePeriodEnd=f"{day(0)}{end}") for end in ends])
    assert bill.hours == {day(0): 1} and bill.spends[0].gpu_hours == 5 * 8


def test_a_row_of_several_days_is_spread_over_them(read):
    bill = read([aws(P5, 60, 600, start=12, hours=60)])
    assert [(s.gpu_hours, s.cost) for s in bill.spends] == [(96, 120), (192, 240), (192, 240)]
    assert list(bill.hours.values()) == [12, 24, 24] and "coarse_series" in codes(bill)


def test_hours_that_are_not_billed_yet_are_not_free(read):
    rows = [aws(P5, 1, 100, hour, 1) for hour in range(30)]
    rows += [storage(1, hour, 1) for hour in range(34)]  # which arrive sooner
    rows += [storage(5, 24), storage(30, -24, 744), unused("ri", 744, -24, 744)]
    bill = read(rows)
    assert bill.hours == {day(0): 24, day(1): 6}
    assert len(bill.hourly_gpus["H100-SXM"]) == 30
    assert set(bill.hourly_gpus["H100-SXM"].values()) == {8}


def test_a_low_last_day_is_left_out_unless_the_month_is_over(read):
    def days(first, *hours):
        return [aws(P5, each, each, 24 * (first + n)) for n, each in enumerate(hours)]

    assert list(read(days(0, 24, 24, 9)).hours) == [day(0), day(1)]
    assert len(read(days(27, 24, 24, 9)).hours) == 3  # to 31 March
    assert len(read(days(-1, 9, *[24] * 6, 9)).hours) == 8  # as low as the Sunday before


def test_a_day_with_no_rows_is_a_gap_and_one_with_no_gpus_is_not(read):
    bill = read([aws(P5, 24, 9), storage(1, 24), aws(P5, 24, 9, 72)])
    assert list(bill.hours) == [day(0), day(1), day(3)]
    assert str(day(2)) in warned(bill, "gaps")


def test_providers_that_cover_different_days(read):
    rows = [aws(P5, 24, 9, 24 * n) for n in range(5)]
    other = [azure("NC4as T4 v3", 24, 1, 24 * n) for n in range(4)]
    assert len(read(rows, other).hours) == 4  # it lags by a day
    assert "azure has no rows on 4 days" in warned(read(rows, other[:1]), "gaps")


def test_a_second_currency_is_never_added(read):
    euros = {"BillingCurrency": "EUR"}
    rows = [aws(P5, 24, 2400), storage(70, **euros), storage(5)]
    rows.append(azure("NC4as T4 v3", 24, 10, x_EffectiveCostInUsd=11, **euros))
    rows.append(
        aws("g5.xlarge", 1, 20, PricingCurrency="USD", PricingCurrencyEffectiveCost=22, **euros)
    )
    bill = read(rows)
    assert bill.total_cost == 2400 + 5 + 11 + 22 and "€70.00" in warned(bill, "check_units")
    assert "states no cost for them in EUR" in refusal(read, rows, currency="EUR")
    assert read([aws(P5, 1, 9, **euros), storage(1), storage(2)], currency=None).currency == "EUR"


def test_an_overlapping_export_counts_once_and_parts_add_up(read):
    def export(days, cost):
        nodes = [(f"node-{n}", 24 * d) for d in range(days) for n in range(4)]
        return [aws(P5, 24, cost, start, ResourceId=node) for node, start in nodes]

    old, new = export(2, 100), export(3, 101)
    parts = read(new[::2], new[1::2])
    assert parts.total_cost == 12 * 101 and not parts.warnings
    bill = read(new[::2], focus(old, null="NULL"), new[1::2])
    assert bill.spends == parts.spends and "8 rows of it ($800" in warned(
        bill, "possible_duplicates"
    )
    assert read(old * 2, old * 2).total_cost == 16 * 100  # within a file, equal rows are two rows
    hourly = [aws(P5, 1, 4, hour, 1) for hour in range(24)]
    assert "over different periods" in refusal(read, hourly, [aws(P5, 24, 96)])


def test_every_way_of_saving_an_export_reads_alike(read, write):
    rows = [aws(P5, 18, 1234.5, **covered("ri")), unused("ri", 411.5), storage(0.25)]
    expected = read(rows)
    assert totals(expected) == {("aws p5.48xlarge", "committed"): (192, 1646, 48)}
    write("export/a/part.csv.gz", gzip.compress(focus(rows).encode()))
    write("export/a/Manifest.json", '{"dataFiles": []}')
    duckdb.sql("COPY (FROM 'bill-0.csv') TO 'bill.parquet'")
    for name in ("export", "bill.parquet"):
        assert read_bills(find([name]), "USD") == expected
    assert read_bills(find(["export", "bill.parquet"]), "USD").total_cost == 1646.25
    for text in (
        focus(rows, null="NULL"),
        focus(rows, null="\\N", delimiter=";")
        .replace("1234.5", "1.234,5")
        .replace("1.5", "1,5")
        .replace("0.25", "0,25"),
        focus(rows).replace("1234.5", '"$1,234.50 "') + "Total" + "," * 10 + "1646.25,,,,,\n",
        "\n".join(map(json.dumps, rows)),
    ):
        assert read(text) == expected


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"EffectiveCost": "lots"}, "line 3: EffectiveCost is 'lots'; write a number"),
        ({"EffectiveCost": None}, "line 3: EffectiveCost is empty"),
        ({"PricingQuantity": "1e999"}, "line 3: PricingQuantity is '1e999'"),
        ({"ChargePeriodStart": "soon"}, "line 3: ChargePeriodStart is 'soon'"),
        ({"ChargePeriodEnd": at(-5)}, "not before the start"),
    ],
)
def test_a_bad_row_is_named(read, change, said):
    assert said in refusal(read, [storage(1), aws(P5, 1, 1, **change)])


def test_what_is_no_bill(read):
    assert "no column EffectiveCost" in refusal(read, focus([storage(1)]).replace("Effect", "Act"))
    assert "no column cost" in refusal(read, plain((0, "a", 1), header="date,offer,gpu_hours"))
    assert "two columns" in refusal(read, "date,offer,gpu_hours,cost,Cost\n2026-01-01,a,1,1,2\n")
    empty = read("date,offer,gpu_hours,cost\n", focus([storage(1)]).split("\n")[0] + "\n")
    assert (empty.spends, empty.hours, empty.total_cost) == ((), {}, 0)


def test_a_plain_table(read):
    rows = (0, "cloud", 10, 45), (0, "cloud", -2, -9), (1, "cloud", "", 5), (1, "buy", 24, 7)
    bill = read(plain(*rows, (3, "null", 20, 90)))
    assert [(s.day, s.name, s.gpu_hours, s.cost, s.gpu) for s in bill.spends] == [
        (day(0), "cloud", 8, 36, None),
        (day(3), "null", 20, 90, None),
    ]
    assert bill.hours == {day(0): 24, day(3): 24} and bill.currency is None
    assert left_out(bill) == {"days with an empty cell": 12}
    assert f"is empty on {day(1)}" in warned(bill, "gaps")


def test_a_plain_table_as_a_person_saves_it(read):
    text = "Our GPUs\n\nDay;Offer;GPU hours;Cost\n13.03.2026;cloud;1.200,5;4.800,25 €\n"
    [spend] = (bill := read(text, currency=None)).spends
    assert (spend.day, spend.gpu_hours, spend.cost, bill.currency) == (
        day(11),
        1200.5,
        4800.25,
        "EUR",
    )
    assert "has costs in 'EUR', not USD" in refusal(read, text)
    assert read("date,offer,gpu_hours,cost\n2026-03-02T00:00:00+09:00,a,1,$2\n").hours == {
        day(0): 24
    }


def test_a_plain_tables_part_day(read):
    rows = [(n, "reserve", 192, 500) for n in range(4)]
    assert read(plain(*rows, (4, "reserve", 48, 125))).hours[day(4)] == 6
    assert "fewer GPU-hours" in warned(read(plain((0, "a", 90, 1), (1, "a", 20, 1))), "gaps")
    stated = plain((0, "a", 9, 1, 3), header="date,offer,gpu_hours,cost,hours_covered")
    assert read(stated).hours == {day(0): 3}


def test_plain_tables_that_overlap_or_mislead(read):
    old, new = plain((0, "a", 1, 5), (1, "a", 1, 2)), plain(*((n, "a", 1, 5) for n in range(3)))
    assert read(new, old).total_cost == 15
    assert "different figures" in refusal(read, old, plain((1, "a", 9, 9)))
    assert "a row for each day" in refusal(read, plain((-1, "a", 744, 1), (30, "a", 720, 1)))
    assert "line 2: date is '03/04/2026'" in refusal(
        read, old.replace("2026-03-0", "03/04/202").replace("/2022", "/2026")
    )
    assert "possible_duplicates" in codes(read(plain((0, "a", 1, 5), (0, "a", 1, 5))))


def test_a_plain_table_adds_to_an_export(read):
    bill = read([aws(P5, 24, 2400), storage(1)], plain((0, "buy", 192, 300), (1, "buy", 192, 300)))
    assert bill.total_cost == 3001 and "the FOCUS export has no rows on 1 day" in warned(
        bill, "gaps"
    )


def fleet():
    """Two days of one reserved node at 5 a GPU-hour, and a second at 10 for 6 hours of each."""
    rows = [aws(P5, 1, 40, hour, 1, **covered("ri")) for hour in range(48)]
    return rows + [aws(P5, 1, 80, hour, 1) for hour in range(48) if 9 <= hour % 24 < 15]


def test_a_bill_starts_a_plan_that_costs_what_was_paid(write):
    decision = gpuplan.init(bill=write("bill.csv", focus([*fleet(), storage(9)])))
    offers = load(Path("plan.yaml")).data["offers"]
    assert offers["h100-sxm-committed"]["held"] == {"gpus": "8"}
    assert [each["price_per_gpu_hour"] for each in offers.values()] == ["5", "10"]
    # 40 an hour, and 80 for a quarter of them: 60 × 730.
    assert decision.current.monthly_cost == decision.best.monthly_cost == pytest.approx(43_800)


def test_a_spot_offer_may_have_the_gpus_that_it_had(write, run):
    rows = [aws(P5, 3 if hour == 5 else 1, 30, hour, 1, usage="SpotUsage") for hour in range(24)]
    run("init", "--bill", write("bill.csv", focus(rows)))
    assert load(Path("plan.yaml")).data["offers"]["h100-sxm-spot"]["max_gpus"] == "24"


def test_a_bill_joins_the_plan_for_traffic(write, run):
    run("init", "example")
    own = ["--traffic", "example/synthetic-traffic.csv", "--tests", "example/synthetic-h100.csv"]
    own += ["--gpus", 1, "--ttft", "1s"]
    own += [
        "--bill",
        write("bill.csv", focus([*fleet(), aws("g5.xlarge", 1, 9, 0, 1)])),
    ]
    assert "A10G and H100-SXM; give the one tested" in run("init", *own).err
    done = run("init", *own, "--gpu", "H100")
    assert done.status == 0 and "A10G is left out" in done.err
    plan = load(Path("plan.yaml")).data
    assert plan["current"] == {"monthly_cost": "43800"} and "traffic" in plan["pools"]["main"]
    assert list(plan["offers"]) == ["h100-sxm-committed", "h100-sxm-on-demand"]


def test_a_plain_bills_names_stay_text(write):
    names = ["a: {b} # reserved", "*spot", "null"]
    rows = [(n, name, 48, 96 * (i + 1)) for n in range(2) for i, name in enumerate(names)]
    bill = write("bill.csv", plain(*rows))
    assert "like --gpu H100-SXM" in refusal(gpuplan.init, bill=bill)
    decision = gpuplan.init(bill=bill, gpu="L4")
    offers = load(Path("plan.yaml")).data["offers"]
    assert {name: offer["kind"] for name, offer in offers.items()} == dict(
        zip(names, ["committed", "spot", "on_demand"], strict=True)
    )
    assert offers["*spot"]["max_gpus"] == "2" and "hide peaks" in warned(decision, "coarse_series")
    assert decision.current.monthly_cost == 576 / 24 * 730


def test_a_bill_with_no_gpus_starts_no_plan(write):
    bill = write("bill.csv", focus([storage(1), aws("p9.xlarge", 1, 7)]))
    said = refusal(gpuplan.init, bill=bill)
    assert "no GPU-hours" in said and "p9.xlarge" in said
    assert "gives the prices" in refusal(gpuplan.init, bill=bill, price=2)


def test_gpus_that_cost_nothing_are_still_in_the_demand(write, run):
    rows = "2026-03-02,h100-owned,192,0\n2026-03-02,h100-cloud,48,192\n"
    assert run("init", "--bill", write("b.csv", f"date,offer,gpu_hours,cost\n{rows}")).status == 0
    (demand,) = Path().glob("plan-demand-*.csv")
    assert demand.read_text() == "timestamp,gpus\n2026-03-02,10\n"
