"""`traffic`: what a log or series holds."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from gpuplan.core.executor import running_on
from gpuplan.core.results import Notice
from gpuplan.core.units import duration
from gpuplan.plan.file.faults import read_options
from gpuplan.plan.file.schema import TrafficSpec
from gpuplan.plan.file.values import BucketS
from gpuplan.readers.traffic.source import TrafficSource, default_bucket_s
from gpuplan.verbs.arguments import Duration, Number, Paths, path_list, read_from
from gpuplan.verbs.traffic.result import TrafficSummary, summarise_traffic


class _Options(TrafficSpec):
    bucket: BucketS | None = None


def traffic(
    files: Paths | None = None,
    *,
    bucket: Duration | None = None,
    columns: Mapping[str, str] | None = None,
    where: Mapping[str, str | Sequence[str]] | None = None,
    exclude: Mapping[str, str | Sequence[str]] | None = None,
    split_by: str | None = None,
    time_unit: str | None = None,
    time_zone: str | None = None,
    date_order: str | None = None,
    step: Duration | None = None,
    sum_repeats: bool = False,
    drop_repeats: bool = False,
    gap_after: Duration | None = None,
    shape: str | None = None,
    requests_per_day: Number | None = None,
    prompt_tokens: Number | None = None,
    output_tokens: Number | None = None,
    cache_hit_rate: Number | None = None,
    cluster: str | None = None,
) -> TrafficSummary:
    """The size and shape of a request log or series, or of traffic described without files."""
    spec = read_options(_Options, locals() | {"files": path_list(files), "cluster": None})
    with running_on(cluster):
        source = TrafficSource.open(spec.files, spec.options, spec.bucket)
        # A finer bucket would report a peak that the series never recorded.
        finest_s = 0.0 if spec.shape else source.finest_bucket_s
        bucket_s = max(spec.bucket or default_bucket_s([source]), finest_s)
        parts = source.parts(spec.bucket) if spec.split_by else {}
        traffics = {name: part.read(bucket_s) for name, part in parts.items()}
        summary = read_from(summarise_traffic(source.read(bucket_s), traffics), spec.files)
    if spec.bucket and bucket_s > spec.bucket:
        message = f"The series steps by {duration(bucket_s)}, so that is the bucket."
        note = Notice("bucket_below_step", message)
        return replace(summary, assumptions=(*summary.assumptions, note))
    return summary
