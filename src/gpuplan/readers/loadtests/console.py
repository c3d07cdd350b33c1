"""The result blocks that vLLM and SGLang print, anywhere in a log."""

import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field

from gpuplan.core.errors import InputError, located
from gpuplan.core.loadtest import Step
from gpuplan.readers.loadtests import fields, vllm
from gpuplan.readers.loadtests.fields import PRINTED_TO, Record, number
from gpuplan.readers.loadtests.reader import File, Format

# Patterns are searched for, not matched, since a log may put anything before a line.
_CLUTTER = re.compile(r'\x1b\[[0-?]*[ -/]*[@-~]|\\n".*')  # colour, and a line's end in a JSON log
_TITLE_WORDS = "serving benchmark result"
_TITLE = re.compile(rf"= ?{_TITLE_WORDS} ?=+\W*$", re.IGNORECASE)
_KEYS = {
    "traffic request rate": "request_rate",
    "request rate configured (rps)": "request_rate",
    "maximum request concurrency": "max_concurrency",
    "max request concurrency": "max_concurrency",
    "max reqeuest concurrency": "max_concurrency",  # as SGLang spelt it for a time
    "burstiness factor": "burstiness",
    "traffic ramp-up strategy": "ramp_up_strategy",
    "backend": "backend",
    "successful requests": "completed",
    "failed requests": "failed",
    "benchmark duration (s)": "duration",
    "total input tokens": "total_input_tokens",
    "total generated tokens": "total_output_tokens",
    "total generated tokens (retokenized)": "total_output_tokens_retokenized",
    "peak concurrent requests": "peak",
}
_FIGURE = re.compile(
    rf"\b(?:(?P<label>{'|'.join(map(re.escape, _KEYS))})"
    r"|(?P<at>mean|median|max|p[\d.]{1,9}) (?P<metric>ttft|tpot|itl|e2el|e2e latency) \(ms\)):"
    r"\s*(?P<value>not set|\S*)"
)
_LOAD = ("request_rate", "max_concurrency", "burstiness", "ramp_up_strategy")
_ARGUMENTS = re.compile(r"\b(?:Namespace|TrafficArgs)\(.*")
_ARGUMENT = re.compile(r"[( '](\w+)=(?:'|(?!\[))([^,')]*)")  # with those in metadata=[...]
_PROGRESS = re.compile(r"\| *\d+/(\d+) \[")


@dataclass
class _Run:
    before: dict[str, str] = field(default_factory=dict)  # what was printed on the way
    block: dict[str, str] = field(default_factory=dict)
    line: int = 0  # of the block's title, once that is seen
    sending: bool = False


def _read(file: File) -> list[Step] | None:
    with file.open_text() as text:  # a server's log is long, and this is the quick look
        lines = iter(lambda: text.readline(1 << 20), "")
        if not any(_TITLE_WORDS in line.lower() for line in lines):
            return None
    with closing(file.lines()) as whole_lines:
        return _steps(whole_lines, str(file), f"{file}, line", {})


def _read_embedded(record: Record, file: File) -> list[Step] | None:
    """A script may keep what it captured as text in its own JSON, beside the load that it set."""
    values = list(fields.leaves(record))
    text = "\n".join(value for _, value in values if isinstance(value, str)) + "\n"
    known = {key: str(v) for key, v in values if key in (*_LOAD, "num_prompts", "seed") and v}
    lines = text.splitlines(keepends=True) if _TITLE_WORDS in text.lower() else []
    return _steps(lines, str(file), "captured line", known)


def _steps(lines: Iterable[str], file: str, at: str, known: dict[str, str]) -> list[Step] | None:
    steps = []
    for run in _runs(lines, at):
        with located(f"{at} {run.line}"):
            steps.append(_step(known | run.before, run.block, file))
    return steps or None


def _runs(lines: Iterable[str], at: str) -> Iterator[_Run]:
    run = _Run()
    for line, raw in enumerate(lines, 1):
        text = _CLUTTER.sub("", raw).replace("\xa0", " ")
        key, value = _figure(text)
        title, arguments = _TITLE.search(text), _arguments(text)
        # A block that was pasted may have lost its closing rule.
        moved_on = title or arguments or (key in _LOAD and "duration" in run.block)
        if run.line and (moved_on or (run.block and "=" * 20 in text)):
            yield run
            run = _Run()
        if title:
            run.line = line
        elif arguments:
            run = _Run(arguments)
        elif run.line and key:
            if key in run.block and key != "backend":
                raise InputError(
                    f"{at} {line}: the results of two runs are mixed up; give each its own log"
                )
            if not value or (raw.endswith(value) and not re.search(r"\.\d\d$", value)):
                raise InputError(f"{at} {line}: the value is cut off; copy the whole block")
            run.block[key] = value
        elif key in _LOAD or "main benchmark run" in text:
            run.sending = True
            run.before |= {key: value} if key else {}
        elif run.sending and (progress := _PROGRESS.search(text)):
            run.before["progress_total"] = progress[1]
    if run.line:
        yield run


def _figure(text: str) -> tuple[str, str]:
    """A line's key in the JSON of the same run, and its value."""
    found = _FIGURE.search(text[-300:].rstrip().lower())
    if found is None:
        return "", ""
    if found["label"]:
        return _KEYS[found["label"]], found["value"].replace("not set", "none")
    return f"{found['at']}_{found['metric'].replace(' ', '_')}_ms", found["value"]


def _arguments(text: str) -> dict[str, str]:
    printed = _ARGUMENTS.search(text) if "num_prompts=" in text else None
    return {k: v for k, v in _ARGUMENT.findall(printed[0] if printed else "") if v != "None"}


def _step(before: dict[str, str], block: dict[str, str], file: str) -> Step:
    if not block.keys() >= {"completed", "duration"}:
        raise InputError(
            "this block lacks 'Successful requests' or 'Benchmark duration'; copy the whole block"
        )
    fields.refuse_several_replicas(before)
    # The printed throughput has two decimals, so it is left to be worked out again.
    record = before | block
    if record.get("request_rate") != "trace":
        stated, rounded = (number(part, "request_rate", endless=True) for part in (before, block))
        if stated and rounded is not None and abs(stated - rounded) < PRINTED_TO:
            record["request_rate"] = before["request_rate"]
    if "peak" in record:  # versions that print this leave the rate out only if it is infinite
        record.setdefault("request_rate", "inf")
    if "progress_total" in record:  # a data set may hold fewer prompts than were asked for
        record["num_prompts"] = record["progress_total"]
    read = vllm.sglang_step if "total_output_tokens_retokenized" in record else vllm.step
    return read(record, file)


FORMAT = Format(vllm.TOOLS, read_text=_read, read_record=_read_embedded)
