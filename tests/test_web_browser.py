"""The planner in Chromium. Any console error or outside request fails the file's last test."""

import json
import re
import zipfile
from pathlib import Path

import pytest
from browsers import barriers, watched_page
from helpers import BUY, CLOUD, series, table
from playwright.sync_api import expect
from ruamel.yaml import YAML
from web_server import serving

from gpuplan.verbs.demo import example_data

STEPS = "offered_rps,throughput_rps,duration_s,completed,failed,ttft_p99_ms,tpot_p99_ms"
# 20 requests a second on replicas of 10, at $4 a GPU-hour: 730 x 2 x 4 = $5,840.
POOL = {"traffic": "chat.csv", "configs": {"h100": {"gpu": "H100", "goodput_rps": 10}}}
PLAN = {"pools": {"chat": POOL}, "offers": {"cloud": CLOUD}}
KUBERNETES = "apiVersion: apps/v1\nkind: Deployment\n---\napiVersion: v1\nkind: Service\n"
SCRAPE = """\
# TYPE vllm:request_success_total counter
vllm:request_success_total{finished_reason="stop"} 30.0
vllm:request_success_total{finished_reason="length"} 10.0
# TYPE vllm:prompt_tokens_total counter
vllm:prompt_tokens_total{model_name="m"} 48000.0
# TYPE vllm:generation_tokens_total counter
vllm:generation_tokens_total{model_name="m"} 12000.0
"""


def traffic(*rates_rps, start_s=0):
    return series([rate * 3600 for rate in rates_rps], start_s=start_s)


def load_test(rps):
    return table(STEPS, [(rate, rate, 600, 600 * rate, 0, 90, 9) for rate in (rps / 2, rps)])


class Planner:
    """The page, used as a person uses it. Each step waits until the page has done its work."""

    def __init__(self, page, url):
        self.page, self.url, self.at = page, url, page.locator
        page.emulate_media(reduced_motion="reduce")  # a moving bar keeps a core busy

    def open(self):
        self.page.goto(f"{self.url}/planner")
        return self.settle()

    def settle(self):
        idle = "() => document.getElementById('page').dataset.busy === '0'"
        self.page.wait_for_function(idle, polling=20)
        return self

    def add(self, files, button=None):
        sent = [{"name": n, "mimeType": "", "buffer": text.encode()} for n, text in files.items()]
        if button:
            with self.page.expect_file_chooser() as asked:
                self.button(button).click()
            asked.value.set_files(sent)
        else:
            self.at("#files").set_input_files(sent)
        self.settle()

    def add_plan(self, **changes):
        self.add({"plan.yaml": json.dumps(PLAN | changes), "chat.csv": traffic(20, 20)})

    def button(self, name):
        return self.at(f'button:text-is("{name}"), button[aria-label="{name}"]').first

    def press(self, name):
        self.button(name).click()
        self.settle()

    def field(self, label, index=0):
        return self.page.get_by_label(label, exact=True).nth(index)

    def error(self, label, index=0):
        return self.field(label, index).locator("+ .error").inner_text()

    def text(self, selector):
        return self.at(selector).inner_text()

    def ticked(self):
        return [box.get_attribute("value") for box in self.at(".ticks :checked").all()]

    def download(self, name):
        with self.page.expect_download() as started:
            self.button(name).click()
        started.value.save_as(saved := Path(started.value.suggested_filename))
        return saved

    def stored(self):
        """The text in localStorage, and the number of files in IndexedDB."""
        return self.page.evaluate(
            """async () => {
                const done = (request) => new Promise((end) => (request.onsuccess = () => end(request.result)));
                const files = (await done(indexedDB.open("gpuplan"))).transaction("files");
                return [JSON.stringify(localStorage), await done(files.objectStore("files").count())];
            }"""  # noqa: E501
        )


@pytest.fixture(scope="module")
def page(browser):
    """One for all, as a new one costs more than most of these tests."""
    with watched_page(browser, []) as page:
        yield page


@pytest.fixture
def planner(page, server, write):
    page.set_viewport_size({"width": 1280, "height": 720})
    yield Planner(page, server.url)
    page.evaluate("localStorage.clear()")


def test_from_files_to_a_changed_price_and_the_downloads(planner, page):
    files = {
        "<img src=x onerror=alert(1)>.csv": traffic(20, 20, 20, 100),
        "4090.csv": load_test(10),
    }
    assert barriers(planner.open().page) == []
    planner.add(files)
    assert "576,000 requests over 4 h" in planner.text("#traffic-files")
    planner.field("Name").fill("<script>alert(1)</script>")
    planner.field("GPU").fill("H100")  # and the offer follows
    planner.press("Add a purchase")
    page.keyboard.press("ControlOrMeta+a")
    page.keyboard.type("=SUM(A1)")
    rent, own = (planner.field("Price per GPU-hour", index) for index in (0, 1))
    rent.fill("4,00")
    own.fill("$1.50/hr")
    own.press("Enter")
    expect(rent).to_be_focused()
    assert "4.00" in planner.error("Price per GPU-hour")
    assert barriers(page) == []
    rent.fill("$4.00")
    planner.press("Decide")
    # Eight GPUs are rented for 65 minutes in four hours: 730 x (2 x 1.5 + 8 x 4 x 65 / 240).
    assert "$8,516.67" in planner.text("#fleet .total")
    assert "=SUM(A1)" in planner.text("#answer .verdict")
    assert all(name in planner.text("#used") for name in files)
    assert planner.at("#change, #unused").count() == 0

    planner.at("#held").press("End")
    expect(planner.at("#tried")).to_contain_text("10 GPUs: $10,950 a month, $2,433 more")
    assert "$10,950.00" in planner.text("#fleet .total")

    own.fill("2")
    expect(planner.at("#stale")).to_be_visible()
    planner.press("Decide")
    expect(planner.at("#stale")).to_be_hidden()
    # Two owned GPUs cost 730 x 2 x 0.50 more.
    assert re.search(r"(?s)\$8,517.*\$9,247.*\$730.*\$1\.50\s+\$2\.00", planner.text("#change"))
    assert barriers(page) == []
    for size in ({"width": 1280, "height": 720}, {"width": 360, "height": 640}):
        page.set_viewport_size(size)
        for place in (planner.field("Name"), planner.field("Title"), planner.at("#held")):
            place.focus()
            expect(planner.at("#gist")).to_be_in_viewport(ratio=1)
            expect(planner.at("#decide")).to_be_in_viewport(ratio=1)
            assert place.evaluate(
                """(field) => { const { x, y, width, height } = field.getBoundingClientRect();
                return document.elementFromPoint(x + width / 2, y + height / 2) === field; }"""
            )
        assert page.evaluate("document.documentElement.scrollWidth") == size["width"]
    assert "$9,247" in planner.text("#gist")

    assert json.loads(planner.download("JSON").read_text())["best"]["fixed_gpus"] == {"=SUM(A1)": 2}
    assert zipfile.is_zipfile(planner.download("Workbook"))
    report = planner.download("Report").read_text()
    assert ("$9,247" in report, "<script" in report, "<img" in report) == (True, False, False)


def test_work_outlives_a_reload_back_and_a_second_tab(planner, page, server, write):
    files = [write("plan.yaml", json.dumps(PLAN)), write("chat.csv", traffic(20, 20))]
    planner.open().at("#files").set_input_files(files)
    planner.settle().field("Price per GPU-hour").fill("3")
    files[1].unlink()
    page.reload()
    planner.settle().press("Decide")
    assert "$4,380" in planner.text("#answer")  # 730 x 2 x 3
    page.get_by_role("link", name="Break-even").click()
    page.go_back()
    expect(planner.at("#answer")).to_contain_text("$4,380")

    other = Planner(page.context.new_page(), server.url).open()
    assert "$4,380" in other.text("#answer")
    other.field("Title").fill("From the other tab")
    expect(planner.field("Title")).to_have_value("From the other tab")
    expect(planner.at("#stale")).to_be_visible()
    other.page.close()
    planner.press("Undo")
    assert planner.field("Title").input_value() == ""
    expect(planner.at("#stale")).to_be_hidden()

    text, files_kept = planner.stored()
    assert ("chat.csv" in text, files_kept) == (True, 1)
    planner.press("Start again")
    text, files_kept = planner.stored()
    assert ("chat" in text, files_kept, planner.text("#answer")) == (False, 0, "")
    planner.press("Undo")  # the server has forgotten the answer, so it is worked out again
    assert ("$4,380" in planner.text("#answer"), planner.stored()[1]) == (True, 1)


def test_storage_that_is_full_or_refused_is_told_of(browser, server):
    with watched_page(browser, []) as page:
        page.add_init_script(
            "IDBObjectStore.prototype.put = function () { this.transaction.abort() }"
        )
        planner = Planner(page, server.url).open()
        planner.add_plan()
        assert "cannot keep your files" in planner.text("#unkept")
        planner.open().press("Decide")
        assert "could not keep chat.csv" in planner.text("#faults")
        planner.add({"chat.csv": traffic(20, 20)})
        assert (planner.ticked(), planner.at(".files .error").count()) == (["chat.csv"], 0)

        page.add_init_script(
            """for (const name of ["localStorage", "sessionStorage", "indexedDB"])
            Object.defineProperty(window, name, { get() { throw new DOMException() } })"""
        )
        planner.open().add_plan()
        assert "cannot keep your work" in planner.text("#unkept")
        planner.press("Decide")
        assert "$5,840" in planner.text("#gist")


def test_a_file_is_checked_first_and_every_step_can_be_undone(planner, page):
    planner.open().add_plan()
    planner.field("Title").fill("Mine")
    for name, text, why in (
        ("deploy.yaml", KUBERNETES, "Kubernetes.*traffic in step 1"),
        ("empty.yaml", "", "is empty"),
        ("values.yml", "image: x\nreplicas: 2\npools: {a: 1}\n", "not a plan"),
        ("cut.yaml", "pools: {chat: [\n", "line 2"),
    ):
        planner.add({name: text})
        assert re.search(f"(?s){name}.*{why}.*Nothing was changed", planner.text("#faults"))
        assert planner.field("Title").input_value() == "Mine"
    planner.add({"other.yaml": json.dumps(PLAN | {"title": "Theirs"})})
    assert planner.field("Title").input_value() == "Theirs"
    page.reload()
    planner.settle().press("Undo")
    assert planner.field("Title").input_value() == "Mine"

    planner.press("Edit as text")
    planner.at("#text").fill("")
    planner.press("Back to the form")
    assert "press Undo" in planner.text("#faults")
    planner.press("Undo")
    planner.press("Back to the form")

    for removal, focused in (
        ("Remove this offer", "Add a rental"),
        ("Remove this config", "Add a load test for chat"),
        ("Remove chat.csv", "Add traffic files"),
        ("Remove this pool", "Add a pool"),
    ):
        planner.button(removal).press("Enter")
        expect(planner.button(focused)).to_be_focused()
    for _ in range(4):
        planner.press("Undo")
    assert (planner.ticked(), planner.field("Price per GPU-hour").input_value()) == (
        ["chat.csv"],
        "4",
    )


def test_a_second_pools_files_do_not_land_in_the_first(planner):
    planner.open().add({"chat.csv": traffic(20, 20), "results.csv": load_test(10)})
    planner.field("GPU").fill("H100")
    planner.field("Price per GPU-hour").fill("4")
    planner.add({"results.csv": load_test(2), "metrics.txt": SCRAPE})
    planner.add({"code.csv": traffic(10, 10)})
    assert planner.ticked() == ["chat.csv", "results.csv"]
    scrape = planner.at(".unused", has_text="metrics.txt").inner_text()
    assert re.search(r"(?s)scrape.*40 requests.*1,200 prompt.*300 output", scrape)
    planner.press("Decide")
    assert re.search(r"\$5,840.*3 files not used", planner.text("#gist"))
    assert planner.at("#unused li").all_inner_texts() == [
        "code.csv",
        "metrics.txt",
        "results (2).csv",
    ]
    planner.press("Make it a new pool")
    planner.press("Use it for code")
    planner.field("GPU", 1).fill("H100")
    planner.press("Decide")
    assert "$20,440" in planner.text("#gist")  # 730 x 4 x (20 / 10 + 10 / 2)
    assert re.search(r"results \(2\).csv\s+load test of code", planner.text("#used"))


def test_files_are_placed_by_name_or_by_their_pools_button(planner):
    tests = {"code-h100.csv": load_test(2), "chat-h100.csv": load_test(10)}
    planner.open().add(tests | {"chat.csv": traffic(20, 20), "code.csv": traffic(10, 10)})
    assert planner.ticked() == []
    planner.press("Make a pool of each of the 2")
    planner.add({"a100.csv": load_test(1)}, "Add a load test for code")
    order = ["chat.csv", "code.csv", "chat-h100.csv", "code-h100.csv", "a100.csv"]
    assert planner.ticked() == order
    assert "Used for code." in planner.at(".files li", has_text="a100.csv").inner_text()


def test_a_folder_with_traffic_a_load_test_and_a_stray_file(planner, write):
    held = {"chat.csv": traffic(20, 20), "h100.csv": load_test(10), "notes.txt": "buy more\n"}
    for name, text in held.items():
        write(f"ours/{name}", text)
    planner.open().at("#folder").set_input_files("ours")
    assert planner.settle().ticked() == ["ours/chat.csv", "ours"]
    planner.field("GPU").fill("H100")
    planner.field("Price per GPU-hour").fill("4")
    planner.press("Decide")
    assert planner.at("#used td:first-child").all_inner_texts() == [
        "ours/chat.csv",
        "ours/h100.csv",
    ]
    assert planner.at("#unused li").all_inner_texts() == ["ours/notes.txt"]


def test_series_are_added_up_unless_one_may_be_a_copy(planner):
    planner.open().add_plan()
    planner.add({"eu.csv": traffic(10, 10), "later.csv": traffic(20, 20, start_s=3600)})
    planner.field("later.csv").check()
    planner.press("Decide")
    assert "Add them up" in planner.error("Rows with the same time")
    planner.field("later.csv").uncheck()
    planner.field("eu.csv").check()
    planner.press("Decide")
    assert "$8,760" in planner.text("#gist")  # 730 x 4 x (20 + 10) / 10
    assert "chat.csv and eu.csv" in planner.text("#used")
    planner.press("Remove eu.csv")  # and with it the reason to add rows up
    planner.field("later.csv").check()
    planner.press("Decide")
    assert "Add them up" in planner.error("Rows with the same time")


def test_a_hosted_api_can_be_added(planner):
    rows = [(hour * 3600, 72_000, 72_000_000, 7_200_000) for hour in range(2)]
    counts = table("timestamp,requests,prompt_tokens,output_tokens", rows)
    planner.open().add({"plan.yaml": json.dumps(PLAN), "chat.csv": counts})
    planner.press("Add a hosted API")
    planner.field("Price per million prompt tokens").fill("$0.05")
    planner.field("Price per million output tokens").fill("$0.25")
    planner.press("Decide")
    assert "$3,942" in planner.text("#gist")  # 730 x (72 x 0.05 + 7.2 x 0.25)


def test_messages_are_in_the_forms_words_and_at_their_fields(planner, page):
    def refused():
        planner.press("Decide")
        said = " ".join(planner.at("#page .error").all_inner_texts())
        assert not re.search(r"--[a-z]|[a-z]_[a-z]|\b(service|setup|slo)s?\b|plan\.yaml", said)
        return {each.get_attribute("id") for each in planner.at("#planner .error:visible").all()}

    planner.open().field("Name").fill("EU: llama3:8b")
    config = "plan-pools-0-configs-0"
    places = ["plan-pools-0-traffic", f"{config}-gpu", f"{config}-load_tests", "plan-offers-0-gpu"]
    assert refused() == {f"{p}-error" for p in (*places, "plan-offers-0-price_per_gpu_hour")}
    planner.add_plan(offers={"cloud": CLOUD | {"gpu": "A100"}, "buy": BUY | {"gpu": "A100"}})
    page.get_by_text("Spare GPUs, budget and power").click()
    planner.field("Capital budget").fill("$450,000")
    planner.field("Term").fill("3")
    planner.field("Time to first token").fill("500")
    planner.field("Start-up delay").fill("10")
    assert len(refused()) == 5
    assert re.findall(r"3[a-z]+", planner.error("Term")) == ["3mo", "3y"]
    assert re.findall(r"500[a-z]+", planner.error("Time to first token")) == ["500ms", "500s"]
    assert re.findall(r"10[a-z]+", planner.error("Start-up delay")) == ["10s", "10m"]
    assert "Capital budget" in planner.error("Purchase price per node")
    assert "No offer in step 3 is for H100" in planner.error("GPU")
    planner.add({"plan.yaml": json.dumps(PLAN), "chat.csv": "seen,requests\n0,5\n60,5\n"})
    assert refused() == {"plan-pools-0-traffic.columns.timestamp-error"}


def test_the_example_decides_at_once_and_gives_way_to_your_files(planner, page):
    planner.open().field("Title").fill("Mine")
    planner.at("#decide").focus()
    page.keyboard.press("Tab")
    assert "synthetic" in planner.text(":focus")
    page.keyboard.press("Enter")
    expect(planner.at("#answer .verdict")).to_contain_text("16 H100-SXM")
    assert "synthetic-traffic.csv" in planner.text("#used")
    assert (
        planner.download("Download synthetic-h100.csv").read_text()
        == example_data()["synthetic-h100.csv"]
    )
    planner.add({"mine.csv": traffic(20, 20), "h100.csv": load_test(10)})
    assert planner.ticked() == ["mine.csv", "h100.csv"]
    assert planner.at(".files b").all_inner_texts() == ["mine.csv", "h100.csv"]
    expect(planner.at("#stale")).to_be_visible()
    for _ in range(2):
        planner.press("Undo")
    assert planner.field("Title").input_value() == "Mine"


def test_a_served_plan_keeps_what_the_form_cannot_show(page, write, tmp_path):
    write("chat.csv", traffic(20, 20))
    configs = {"z": {"gpu": "H100", "goodput_rps": 10}, "7": {"gpu": "H100", "goodput_rps": 5}}
    plan = {
        "slo": {"error_rate": "0.01"},
        "pools": {"chat": {"traffic": {"files": "chat.csv", "step": "1h"}, "configs": configs}},
        "offers": {"cloud": CLOUD | {"costs": {"log": {"per_month": 100}}}},
        "current": {"gpus": {"cloud": 4}},
        "policy": {"autoscaler": "foresight"},
    }
    with serving(tmp_path, write("own.yaml", json.dumps(plan))) as opened:
        planner = Planner(page, opened.url).open()
        assert "$5,940" in planner.text("#gist")
        assert str(tmp_path) not in planner.text("#used")
        assert "Also set, under “Edit as text”: costs." in planner.text("#prices")
        planner.field("Name", 3).fill("rented")
        planner.field("Price per GPU-hour").fill("$2")
        page.reload()
        planner.settle().press("Edit as text")
        planner.press("Decide")
        assert "$3,020" in planner.text("#gist")  # 730 x 2 x 2 + 100
        kept = YAML(typ="base").load(planner.download("Plan file"))
    plan["offers"] = {"rented": plan["offers"]["cloud"] | {"price_per_gpu_hour": 2}}
    plan |= {"current": {"gpus": {"rented": 4}}, "slo": {"error_rate": "1%"}}
    assert kept == YAML(typ="base").load(json.dumps(plan))
    assert list(kept["pools"]["chat"]["configs"]) == ["z", "7"]


def test_a_dropped_plan_finds_its_files_and_a_file_replaces_a_description(planner, page):
    plan = PLAN | {"pools": {"chat": POOL | {"traffic": "../../data/chat.csv"}}}
    dropped = planner.open().page.evaluate_handle(
        """(files) => {
            const transfer = new DataTransfer();
            for (const name in files) transfer.items.add(new File([files[name]], name));
            return transfer;
        }""",
        {"own.yaml": json.dumps(plan), "chat.csv": traffic(5, 7)},
    )
    page.dispatch_event("h1", "drop", {"dataTransfer": dropped})
    assert planner.settle().ticked() == ["chat.csv"]
    assert planner.at(".unused").count() == 0

    described = {"requests_per_day": 1000, "shape": "flat", "prompt_tokens": 900}
    planner.add({"plan.yaml": json.dumps({"pools": {"chat": {"traffic": described}}})})
    planner.add({"week.csv": traffic(5, 7)})
    values = [planner.field(name).input_value() for name in ("Requests a day", "Prompt tokens")]
    assert (planner.ticked(), values) == (["week.csv"], ["", "900"])  # the file has no lengths
