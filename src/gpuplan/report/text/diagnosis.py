"""A diagnosis in words."""

from gpuplan.core.units import duration, figure, listed, moment, percent, plural
from gpuplan.planning.diagnosis import Diagnosis, Service
from gpuplan.planning.findings import Finding
from gpuplan.report.layout import Text, paragraph, table

_USES = {
    "gpu_busy": "GPU time",
    "tensor_busy": "Compute (tensor cores)",
    "bandwidth_busy": "Memory bandwidth",
    "memory_usage": "GPU memory",
    "kv_usage": "KV cache",
    "cpu_busy": "CPU",
}


def diagnosis_text(result: Diagnosis) -> Text:
    codes = list(dict.fromkeys(finding.code for finding in result.findings))
    headline = f"Found: {listed(codes, 6)}." if codes else "These metrics show no lasting trouble."
    body = [headline, f"Objective: {result.slo}."]
    for service in result.services:
        body += ["", paragraph(_extent(service))]
        for finding in (f for f in result.findings if f.model == service.model):
            body += ["", paragraph(f"{finding.code}: {finding.message}", "", "  ")]
            body += [paragraph(f"When: {window(finding)}.", "  ", "    ")]
            body += [paragraph(f"Next: {finding.next_check}", "  ", "    ")]
        rows = [[_USES[name], percent(u.mean), percent(u.peak)] for name, u in service.use.items()]
        body += ["", *table([["Use", "Mean", "Peak"], *rows])] * bool(rows)
        body += _goodput(service)
    return Text(body, [paragraph(result.assumptions[0].message)])


def window(finding: Finding) -> str:
    return (
        f"{percent(finding.time_share)} of the time, the longest for "
        f"{duration(finding.end_s - finding.start_s)} from {moment(finding.start_s, finding.dated)}"
    )


def _extent(service: Service) -> str:
    replicas = service.replicas
    peak = f" on average, {replicas.peak:,.0f} at most" * (replicas.peak != replicas.mean)
    return (
        f"{f'{service.model}: ' * bool(service.model)}{plural(replicas.mean, 'replica')}{peak}, "
        f"over {duration(service.span_s)} from {moment(service.start_s, service.dated)}."
    )


def _goodput(service: Service) -> list[str]:
    if service.goodput_rps is None:
        miss = f"No goodput was observed; the nearest is {service.nearest_miss}."
        return ["", paragraph(miss)] * bool(service.nearest_miss)
    rate = f"{figure(service.goodput_rps)} req/s a replica"
    if not service.lower_bound:
        high = figure(service.goodput_high_rps or 0)
        where = (
            "at other times under the same load" if rate.startswith(f"{high} ") else f"at {high}"
        )
        return ["", f"Observed goodput: {rate}; the objective was missed {where}."]
    message = f"Observed goodput: at least {rate}. None was pushed to its limit; to find that, run:"
    return ["", paragraph(message), f"  {service.next_command}"]
