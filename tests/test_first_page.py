"""The first page and the one screen, for every kind of answer, against hand arithmetic."""

import html
import json
import re
import subprocess

import pytest
from helpers import BUY, CLOUD, DEFAULT_CLOUD, codes, series, table
from python_calamine import CalamineWorkbook

import gpuplan
from gpuplan.report.decision import first_page, page, risks, sums
from gpuplan.report.decision.glossary import TERMS
from gpuplan.report.document import Document
from gpuplan.report.formats.html import as_page, fragment
from gpuplan.verbs.render import render, screen

PARTS = {"node_price": 8760, "life": "2y", "residual": "50%", "monthly_cost_per_node": 73}
OWN = {"kind": "owned", "gpu": "H100", "ownership": PARTS}
SIGN = {"kind": "committed", "gpu": "H100", "price_per_gpu_hour": 2, "term": "1y"}
UPFRONT = SIGN | {"upfront_per_node": 4380}  # which adds 0.50 an hour
API = {"kind": "api", "price_per_million_input_tokens": 1, "price_per_million_output_tokens": 2}
TWO_FOUR = {"chat": {"demand": "two-four.csv", "gpu": "H100"}}
FOUR = {"batch": {"demand": "four.csv", "gpu": "H100"}}
HELD = SIGN | {"max_gpus": 1, "held": {"gpus": 1}}
TALK = {"traffic": "talk.csv", "configs": {"h": {"gpu": "H100", "goodput_rps": 10}}}
FUTURES = {"flat": {"weight": 0.75}, "fall": {"weight": 0.25, "traffic_growth": "-99.9755859375%"}}
PLANS = {
    "own": {"offers": {"cloud": CLOUD, "buy": OWN}, "current": {"monthly_cost": 10_000}},
    "by_the_hour": {"offers": {"cloud": CLOUD, "buy": BUY | {"term": "4y"}}},
    "no_term": {"offers": {"buy": BUY}},
    "upfront": {"offers": {"cloud": CLOUD, "sign": UPFRONT}},
    "two_terms": {"offers": {"buy": OWN | {"max_gpus": 2}, "sign": UPFRONT}},
    "held": {
        "offers": {
            "cloud": CLOUD,
            "sign": SIGN | {"max_gpus": 2, "held": {"gpus": 2, "remaining": "5mo"}},
        }
    },
    "renewal": {
        "offers": {
            "cloud": CLOUD,
            "sign": SIGN
            | {"price_per_gpu_hour": 3}
            | {"held": {"gpus": 6, "remaining": "3mo", "price_per_gpu_hour": 3.5}},
        }
    },
    "replaced": {"offers": {"buy": OWN | {"held": {"gpus": 4, "remaining": "6mo"}}}},
    "resold": {"offers": {"buy": OWN}, "horizon": "2y"},
    "rent": {
        "pools": {"chat": {"demand": "lull.csv", "gpu": "H100"}},
        "offers": {"cloud": CLOUD},
    },
    "api": {"pools": {"chat": TALK}, "offers": {"api": API, "cloud": CLOUD}},
    "pools": {
        "pools": TWO_FOUR | FOUR | {"search": TWO_FOUR["chat"]},
        "offers": {f"vendor-{n}": HELD for n in range(4)}
        | {"sign": UPFRONT | {"lead_time": "1mo"}}
        | {"cloud": CLOUD | {"max_gpus": 4, "example_price_date": "2026-01-05"}},
        "current": {"monthly_cost": 90_000},
    },
    "futures": {
        "pools": FOUR,
        "offers": {"cloud": CLOUD, "sign": SIGN | {"price_per_gpu_hour": 3}},
        "horizon": {"length": "2mo", "known_after": "1mo", "futures": FUTURES},
    },
    "runs_out": {
        "offers": {"cloud": CLOUD | {"max_gpus": 4}},
        "horizon": {"length": "3mo", "traffic_growth": "50%"},
    },
    "infeasible": {"offers": {"cloud": CLOUD | {"max_gpus": 2}}},
}
JAN_5_S = 1_767_571_200


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("answers")
    for name, gpus in {"two-four": [2, 4], "four": [4, 4], "lull": [0, 4, 4, 4]}.items():
        (folder / f"{name}.csv").write_text(series(gpus, 43_200, "gpus", JAN_5_S))
    rows = [(hour * 3600, 1000, 1_000_000, 200_000) for hour in range(2)]
    (folder / "talk.csv").write_text(table("timestamp,requests,prompt_tokens,output_tokens", rows))
    found = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("gpuplan.studies.flips._WORK", -1)
        for name, plan in PLANS.items():
            (folder / "plan.yaml").write_text(json.dumps({"pools": TWO_FOUR} | plan))
            found[name] = gpuplan.decide(folder)
        lengths = {"prompt_tokens": 1500, "output_tokens": 300}
        found["estimated"] = gpuplan.advise(
            "Qwen3-8B", requests_per_day=2e6, gpu=["H100", "L40S"], **lengths
        )
    return found


def words(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", str(markup))).split())


def front(decision):
    return words(fragment(page.report(decision).body[0].blocks[1:]))  # less the plan's own title


# Due now, cash a month, signed for, in all, and over how many months. Demand is 2 and then 4 GPUs.
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        # Four at 8,760, which then cost 73 a month each. Their resale is not cash in the term.
        ("own", (35_040, 292, 35_040 + 292 * 24, 35_040 + 292 * 24, 24)),
        ("by_the_hour", (None, 4 * 1.5 * 730, 4380 * 48, 4380 * 48, 48)),
        ("no_term", (None, 4380, None, 4380 * 12, 12)),
        # Two signed at 2 an hour, and two rented at 4 for half of the time.
        ("upfront", (8760, 2920 + 2920, 8760 + 2920 * 12, 8760 + 5840 * 12, 12)),
        # Two bought for two years, and two signed for one year and then again.
        ("two_terms", (26_280, 3066, 17_520 + 146 * 24 + 43_800, 21_024 + 2 * 43_800, 24)),
        ("held", (0, 5840, 0, 5840 * 12, 12)),
        # Six held at 3.50 for three months. Then two signed at 3, and two rented half of the time.
        ("renewal", (0, 21 * 730, 0, 21 * 730 * 3 + (6 + 4) * 730 * 9, 12)),
        ("replaced", (0, 292, 0, 292 * 12 + 35_040, 12)),  # bought again after six months
        ("rent", (0, 3 * 4 * 730, 0, 8760 * 12, 12)),
        ("api", (0, 1.4 * 730, 0, 1022 * 12, 12)),
        # Of 8 and then 12: four held and four signed at 2 an hour, and a mean of two rented at 4.
        ("pools", (4 * 4380, 24 * 730, 17_520 + 5840 * 12, 17_520 + 17_520 * 12, 12)),
        ("futures", (0, 4 * 3 * 730, 8760 * 12, 8760 * 2, 2)),
    ],
)
def test_the_money(answers, name, expected):
    summary = answers[name].to_dict()["summary"]
    keys = "due_now", "monthly_cash", "signed_cost", "total_cost", "total_months"
    assert tuple(map(summary.get, keys)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "sentences"),
    [
        (
            "own",
            [
                "Due now $35,040 then $292.00 a month",
                "You sign for $42,048 over 2 years; $35,040 of it cannot be taken back",
                "Saves a month $8,978 89.8% of today's $10,000",  # 4 x (4,380 / 24 + 73) = 1,022
                "Buy 4 H100 GPUs (buy) for $35,040, and keep them for 2 years",
                "Running them costs $292.00 a month.",
                "The plan has no cost for power, so buying may be dearer",
                "stay as they are today for 2 years.",
            ],
        ),
        (
            "by_the_hour",
            [
                "Due now Not stated the plan prices buy by the hour",
                "$4,380 50.0% of the $8,760 that renting would cost",
                "Traffic and prices stay as they are today for 4 years.",
                "a record of 1 day, from 2026-01-05.",
                "Not checked:",
            ],
        ),
        ("no_term", ["You sign for Not stated the plan gives no term", "Renting alone cannot"]),
        ("upfront", ["for 1 year: 2 H100 GPUs (sign), at $8,760 now and $2,920 a month"]),
        ("two_terms", ["over 1 year to 2 years", "what ends sooner is renewed"]),
        ("held", ["Sign nothing now.", "that you already have", "They end in 5 months"]),
        ("renewal", ["Sign nothing now.", "In 3 months, expect to sign for $52,560"]),  # 2 at 3
        ("resold", ["$24,528 over 2 years, as the plan forecasts, less $17,520 from resale"]),
        ("rent", ["Due now Nothing", "Saves a month Not known", "it stops for 25.0% of the time"]),
        ("api", ["Send all traffic to a hosted API (api)", "worse or slower answers"]),
        ("pools", ["The monthly bill lists 2 more.", "examples of 2026-01-05 for cloud"]),
        ("futures", ["$87,600 is still owed", "one of 2 forecasts", "cost $2,920 more than"]),
        ("runs_out", ["Do not sign yet.", "run out in month 2"]),
        ("infeasible", ["No fleet is good enough.", "Sign nothing on this report."]),
        ("estimated", ["Only an estimate:", "typical market prices of 20", "is a description"]),
    ],
)
def test_the_first_page_stands_alone(answers, name, sentences):
    text = front(answers[name])
    assert [each for each in sentences if each not in text] == []
    jargon = "TTFT|TPOT|p99|goodput|replica|bucket|pool|config|replay|scenario|horizon|token|fixed"
    assert re.findall(jargon + r"|headroom|objective|autoscal|\w+_\w+", text, re.I) == []


def test_every_format_has_the_same_figures(answers, write):
    for decision in answers.values():
        book = CalamineWorkbook.from_path(write("plan.xlsx", render(decision, "xlsx")))
        rows = book.get_sheet_by_name("Summary", load_merged_cells=False).to_python()
        text, markdown = (" ".join(render(decision, f).split()) for f in ("text", "markdown"))
        for (label, value, note, _), amount in sums.known(decision):
            assert [label, value if amount is None else pytest.approx(amount), note] in rows
            assert f"{label} {value} ({note})" in text
            assert f"| {label} | {value} | {note} |" in markdown
        for items in first_page.lists(decision).values():
            assert set(items) <= {row[0] for row in rows}


def test_the_most_that_is_rented_agrees_with_the_scenarios(decide, demand):
    # Two are signed. Twice the demand is 4 and then 8, so a mean of 4 are rented: 3,650 + 11,680.
    offers = {"cloud": CLOUD, "sign": UPFRONT}
    decision = decide(demand([2, 4]), offers, scenarios={"launch": {"traffic_factor": 2}})
    assert decision.summary.most_rented_gpus == {"cloud": 6}
    quota = (
        "needs up to 2 at once. Make sure that you can get 6, in case traffic is 2 times as high"
    )
    assert quota in front(decision) and quota in " ".join(screen(decision, True)[0].split())
    assert "| launch | traffic is 2 times as high | $15,330 | 6 from cloud |" in render(
        decision, "markdown"
    )


def test_a_rented_fleet_says_why_a_failure_is_free_and_if_it_can_stop(answers, decide, demand):
    assert "a provider is taken to replace" in render(answers["rent"], "markdown")
    assert "a provider is taken to replace" not in render(answers["upfront"], "markdown")
    assert answers["rent"].summary.scales_to_zero == {"chat": 0.25}
    assert answers["upfront"].summary.scales_to_zero == {}
    cold = decide(demand([0, 4], 3600), {"cloud": DEFAULT_CLOUD})
    assert "may wait 5 min for one to start" in front(cold)
    warm = decide(demand([0, 4], 3600), {"cloud": DEFAULT_CLOUD | {"warm_minimum_gpus": 1}})
    assert warm.summary.scales_to_zero == {}


def test_a_term_is_explained_once_and_in_the_section_that_first_uses_it(answers):
    for decision in answers.values():
        text = render(decision, "markdown").partition("Evidence for the engineer")[2]
        sections = [part.partition("\n")[2] for part in re.split(r"\n(?=#+ )", text)]
        for name, pattern, _ in TERMS:
            if first := next((s for s in sections if re.search(rf"\b({pattern})", s, re.I)), None):
                assert f"**{name}:**" in first and text.count(f"**{name}:**") == 1
        assert "shape utilization" not in text.lower()


def test_what_is_assumed_of_several_offers_is_said_once(answers):
    assert "- h100-sxm and l40s: Each node starts" in render(answers["estimated"], "markdown")


def test_a_fleet_chosen_for_the_years_ahead_is_not_doubted_for_losing_today(pool, write):
    # Goodput lies between 10 and 10.1 req/s, so four GPUs serve either way. Signing for them is
    # cheapest this month, and renting once traffic has fallen.
    write(
        "tests.csv",
        table("offered_rps,throughput_rps,ttft_p99_ms", [(10, 10, 90), (10.1, 10.1, 9e3)]),
    )
    chat = pool([35, 35], configs={"h": {"gpu": "H100", "load_tests": "tests.csv"}}, burst_factor=1)
    offers = {"cloud": CLOUD, "sign": SIGN | {"price_per_gpu_hour": 3, "gpus_per_node": 4}}
    horizon = {"length": "3mo", "traffic_growth": FUTURES["fall"]["traffic_growth"]}
    write(
        "plan.yaml",
        json.dumps(
            {"pools": {"chat": chat}, "offers": offers, "slo": {"ttft": "1s"}, "horizon": horizon}
        ),
    )
    decision = gpuplan.decide("plan.yaml", replay=False)
    assert decision.best.strategy == "elastic" and "choice_flips_in_bracket" not in codes(decision)


def test_only_a_page_has_the_day_on_which_it_was_written(answers, monkeypatch):
    def written(time_s):
        monkeypatch.setenv("SOURCE_DATE_EPOCH", time_s)
        return {f: render(answers["rent"], f) for f in ("markdown", "json", "text", "xlsx")}

    then, later = written(str(JAN_5_S + 86_400 * 30)), written("not a time")
    assert "written on 2026-02-04" in then.pop("markdown")
    assert re.search(r"written on \d{4}-\d\d-\d\d", later.pop("markdown")) and then == later


def test_every_answer_fits_a_screen(answers):
    for decision in answers.values():
        before, warnings, after = screen(decision, brief=True)
        rows = sum(
            max(-(-len(line) // 100), 1) for line in (before + warnings + after).splitlines()
        )
        hidden = screen(decision)[1].count("warning:") - warnings.count("warning:")
        assert rows <= 24 and "--full" in after
        assert ((decision.assurance and decision.assurance.loadtest_command) or "") in before
        assert (f"{hidden} more warning" in after) == bool(hidden)
        assert decision.summary is None or ("Cost in all" in before and "How sure" in before)


@pytest.mark.parametrize("lengths", [[1], [1] * 5, [1] * 7, [1, 400, 1], [400, 1]])
def test_the_screen_and_the_page_take_the_weightiest_risks(answers, monkeypatch, write, lengths):
    listed = [f"peril{n}" + " word" * length for n, length in enumerate(lengths)]
    monkeypatch.setattr(risks, "mistakes", lambda _: listed)
    before, _, last = screen(decision := answers["own"], brief=True)
    fit = min([*lengths, 400].index(400), 3)  # none that follows one which is too long
    assert re.findall(r"peril(\d)", before) == list("012"[:fit])
    assert re.findall(r"(\d) more risk", last) == [str(len(listed) - fit)] * (fit < len(listed))
    on_page = "0123456"[: len(listed) if len(listed) <= 5 else 4]
    assert re.findall(r"peril(\d)", front(decision)) == list(on_page)
    assert ("The evidence has 3 lesser risks." in front(decision)) == (len(listed) == 7)
    book = CalamineWorkbook.from_path(write("plan.xlsx", render(decision, "xlsx")))
    sheets = (book.get_sheet_by_name(n, load_merged_cells=False) for n in ("Summary", "Notes"))
    cells = str([sheet.to_python() for sheet in sheets])
    for whole in (render(decision, "text"), cells):
        assert re.findall(r"peril(\d)", whole) == list("0123456"[: len(listed)])


def test_the_screen_picks_its_figures_whatever_they_are_called(answers, monkeypatch):
    def relabelled(*given, of=sums.of):
        found = of(*given)._asdict().items()
        return sums.Sums(*(s._replace(figure=s.figure._replace(label=f"<{k}>")) for k, s in found))

    monkeypatch.setattr(sums, "of", relabelled)
    own, rent = (re.findall(r"<(\w+)>", screen(answers[n], True)[0]) for n in ("own", "rent"))
    assert own == ["due_now", "signed", "in_all", "saving", "monthly_range"]
    assert rent == ["signed", "in_all", "monthly_range"]


def test_the_first_page_prints_as_one(answers, program, tmp_path):
    """Each answer's first page in turn, on US Letter, which is shorter than A4."""
    pages = [page.report(decision).body[0] for decision in answers.values()]
    (source := tmp_path / "all.html").write_text(as_page(Document(pages, title="All")))
    flags = ["--headless", "--no-sandbox", "--disable-background-networking"]
    flags += [f"--user-data-dir={tmp_path}", f"--print-to-pdf={tmp_path / 'all.pdf'}"]
    subprocess.run([program("chromium"), *flags, source.as_uri()], check=True, capture_output=True)
    printed = (tmp_path / "all.pdf").read_bytes()
    assert b"/MediaBox [0 0 612 792]" in printed
    assert len(re.findall(rb"/Type /Page\b", printed)) == len(answers)
