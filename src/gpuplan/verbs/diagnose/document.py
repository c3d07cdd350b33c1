"""What limits a running service."""

from functools import partial

from gpuplan.capacity.diagnosis import Diagnosis, Service
from gpuplan.capacity.findings import Finding
from gpuplan.core.units import duration, figure, listed, moment, percent, plural
from gpuplan.report.document import Block, Document, Group, Paragraph, Table, Verbatim, assumptions

_USES = {
    "gpu_busy": "GPU time",
    "tensor_busy": "Compute (tensor cores)",
    "bandwidth_busy": "Memory bandwidth",
    "memory_usage": "GPU memory",
    "kv_usage": "KV cache",
    "cpu_busy": "CPU",
}


def document(result: Diagnosis) -> Document:
    codes = list(dict.fromkeys(finding.code for finding in result.findings))
    headline = f"Found: {listed(codes, 6)}." if codes else "These metrics show no lasting trouble."
    body: list[Block] = [Verbatim(headline), Verbatim(f"Objective: {result.slo}.")]
    for service in result.services:
        body.append(Group([Paragraph(_extent(service))]))
        body += [_finding(each) for each in result.findings if each.model == service.model]
        rows = [[_USES[name], percent(u.mean), percent(u.peak)] for name, u in service.use.items()]
        body += [Table([["Use", "Mean", "Peak"], *rows]), Group(_goodput(service))]
    return Document(body, assumptions(result)[:1])


def _finding(finding: Finding) -> Group:
    start = moment(finding.start_s, finding.dated)
    longest = f"{duration(finding.end_s - finding.start_s)} from {start}"
    when = f"When: {percent(finding.time_share)} of the time, the longest for {longest}."
    what = Paragraph(f"{finding.code}: {finding.message}", hanging=2)
    detail = partial(Paragraph, lead="  ", hanging=4)
    return Group([what, detail(when), detail(f"Next: {finding.next_check}")])


def _extent(service: Service) -> str:
    replicas = service.replicas
    peak = f" on average, {replicas.peak:,.0f} at most" * (replicas.peak != replicas.mean)
    return (
        f"{f'{service.model}: ' * bool(service.model)}{plural(replicas.mean, 'replica')}{peak}, "
        f"over {duration(service.span_s)} from {moment(service.start_s, service.dated)}."
    )


def _goodput(service: Service) -> list[Block]:
    if service.goodput_rps is None:
        miss = f"No goodput was observed; the nearest is {service.nearest_miss}."
        return [Paragraph(miss)] if service.nearest_miss else []
    rate = f"{figure(service.goodput_rps)} req/s a replica"
    if not service.lower_bound:
        high = figure(service.goodput_high_rps or 0)
        same = rate.startswith(f"{high} ")
        where = "at other times under the same load" if same else f"at {high}"
        return [Verbatim(f"Observed goodput: {rate}; the objective was missed {where}.")]
    message = f"Observed goodput: at least {rate}. None was pushed to its limit; to find that, run"
    return [
        Paragraph(f"{message} one of these on a spare replica:"),
        Verbatim(f"  {service.loadtest_command}"),
        Verbatim(f"  {service.next_command}"),
    ]
