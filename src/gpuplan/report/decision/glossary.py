"""The terms of the evidence, each explained beside the first block that uses it."""

import re
from collections.abc import Iterable, Iterator

from gpuplan.report.document import Block, Bullets, Chart, Group, Paragraph, Table, filled

# The name, what finds it in a text, and its meaning.
TERMS = (
    ("Objective", "objective", "the speed that answers must reach, and how many may fail"),
    ("TTFT", "TTFT", "time to first token: how long a user waits for an answer to start"),
    ("TPOT", "TPOT", "time per output token: an answer's mean time for each token after its first"),
    ("ITL", "ITL", "inter-token latency: a single gap between two tokens of an answer"),
    ("E2E", "E2E", "end to end: the time from a request to the end of its answer"),
    ("Percentile", r"p\d\d|percentile", "p99 is the value that 99 cases in 100 stay under"),
    ("Token", "token", "a word or part of one; a request has prompt tokens and output tokens"),
    ("Token mix", r"(token )?mix(es)?\b", "one pair of mean prompt and output lengths"),
    ("req/s", "req/s", "requests a second"),
    ("Replica", "replica", "one running copy of the model, on one or more GPUs"),
    ("Node", "node", "one machine; GPUs are bought and rented in whole nodes"),
    ("Pool", "pool", "traffic that has its own replicas, such as that of one model"),
    ("Config", "config", "one way to run a replica: a type of GPU, their number and settings"),
    ("Goodput", "goodput", "the requests a second that one replica serves within the objective"),
    ("Basis", r"basis\b", "how goodput is known; scaled is measured, then corrected for lengths"),
    ("Layout", "layout", "the GPUs of one replica, and the precision at which it runs the model"),
    ("Ceiling", "ceiling", "the goodput that the hardware's arithmetic and memory speed allow"),
    ("Bucket", "bucket", "one of the equal periods for which demand and cost are worked out"),
    ("Fixed GPUs", "fixed", "owned or committed GPUs, which are paid for in every hour"),
    ("Held GPUs", "held", "fixed GPUs that you had before this decision"),
    ("Headroom", "headroom", "spare fixed GPUs, which serve only when others fail"),
    ("Break-even", "break-even", "how busy a fixed GPU must be to cost less than renting"),
    ("Autoscaler", "autoscal|HPA", "software, like Kubernetes' HPA, that adds and drops replicas"),
    ("Warm minimum", "warm minimum|kept warm", "rented GPUs that stay up with no traffic"),
    ("Spot", r"spot\b", "rented at a discount, and taken back whenever the provider needs it"),
    ("Load test", "load[ -](test|step)", "a measurement of one replica under steps of rising load"),
    ("Closed loop", "closed[ -]loop", "a load test in which each client waits for its last answer"),
    ("Poisson arrivals", "Poisson", "requests that come at random, each apart from the others"),
    ("Replay", "replay", "a simulation of the fleet serving the traffic, request by request"),
    (
        "Burst margin",
        "burst margin|burst_factor",
        "what the load is multiplied by, to allow for bursts",
    ),
    ("Prefix cache", "prefix[ -]cache|hit rate", "saved work for prompts that start alike"),
    ("Prefill", "prefill", "reading a prompt, before the answer is written"),
    ("Decode", "decode", "writing an answer, token by token"),
    ("Router", "router", "what picks the replica for each request"),
    ("bf16, fp8, fp4", r"bf16|\w*fp(16|8|4)", "16, 8 or 4 bits for each number; fewer run faster"),
    ("Scenario", "scenario", "a month with other traffic, or with GPUs out of service"),
    ("Horizon", "horizon", "the months ahead that the plan forecasts"),
    ("Future", "future", "one of the plan's forecasts of traffic, with its weight"),
    ("Net present cost", "net present", "all payments in today's money, less what is left to use"),
    ("Regret", "regret", "what these orders cost above ones made knowing which future comes"),
    ("Backtest", "backtest", "choosing a fleet on earlier traffic, and billing it on the later"),
    ("Residual", "residual", "the share of its price that hardware sells for at the end"),
    ("PUE", "PUE", "a data centre's whole power, cooling included, over that of its machines"),
)


def explained(blocks: Iterable[Block]) -> Iterator[Block]:
    left = list(TERMS)
    for block in filled(blocks):
        notes, texts = [], [_text(block)]
        while texts:  # a meaning may use other terms
            text = texts.pop(0)
            for each in [each for each in left if re.search(rf"\b({each[1]})", text, re.I)]:
                left.remove(each)
                texts.append(each[2])
                notes.append(Paragraph(f"{each[2]}.", "note", f"  {each[0]}: ", 4))
        pair = [block, Group(notes, "terms")]
        yield from reversed(pair) if isinstance(block, Bullets) else pair  # a list may be long


def _text(block: Block) -> str:
    match block:
        case Paragraph(text):
            return text or ""
        case Bullets(items):
            return " ".join(items)
        case Table(rows):
            return " ".join(cell for row in rows for cell in row)
        case Chart(_, title, caption):
            return f"{title} {caption}"
        case Group(blocks):
            return " ".join(map(_text, filled(blocks)))
    return ""
