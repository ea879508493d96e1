"""Sending telemetry where `telemetry:` says: to a collector, or to a JSON Lines file."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from pointsman.config.load import Config
from pointsman.config.server import TelemetrySpec, check_url
from pointsman.core.errors import missing_extra
from pointsman.observers.telemetry import Telemetry


@contextmanager
def exporting(config: Config) -> Iterator[Telemetry]:
    spec = config.expanded("telemetry") or TelemetrySpec()
    if spec.otlp is None and spec.file is None:
        yield Telemetry(include_args=spec.include_args)
        return
    try:
        from opentelemetry.sdk import logs, metrics, resources, trace
        from opentelemetry.sdk.logs.export import BatchLogRecordProcessor
        from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError:
        raise missing_extra("`telemetry:`", "otel") from None
    with ExitStack() as stack:
        sinks = [
            *([_to_collector(config, spec)] if spec.otlp else []),
            *([_to_file(config.path("telemetry", "file"), stack)] if spec.file else []),
        ]
        resource = resources.Resource.create(
            {"service.name": os.environ.get("OTEL_SERVICE_NAME", "pointsman")}
        )
        tracers, loggers = trace.TracerProvider(resource=resource), logs.LoggerProvider(resource=resource)
        meters = metrics.MeterProvider([PeriodicExportingMetricReader(sink[1]) for sink in sinks], resource)
        for spans, _, records in sinks:
            tracers.add_span_processor(BatchSpanProcessor(spans, schedule_delay_millis=1000))
            loggers.add_log_record_processor(BatchLogRecordProcessor(records))
        for provider in (tracers, meters, loggers):
            stack.callback(provider.shutdown)
        yield Telemetry(tracers, meters, loggers, spec.include_args)


def _to_collector(config: Config, spec: TelemetrySpec) -> tuple[Any, Any, Any]:
    from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
    from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

    with config.file.located():
        check_url(("telemetry", "otlp"), base := (spec.otlp or "").rstrip("/"))
    options: dict[str, Any] = {"headers": spec.headers, "timeout": 3}
    return (
        OTLPSpanExporter(f"{base}/v1/traces", **options),
        OTLPMetricExporter(f"{base}/v1/metrics", **options),
        OTLPLogExporter(f"{base}/v1/logs", **options),
    )


def _to_file(path: Path, stack: ExitStack) -> tuple[Any, Any, Any]:
    from opentelemetry.sdk.logs.export import ConsoleLogRecordExporter
    from opentelemetry.sdk.metrics.export import ConsoleMetricExporter
    from opentelemetry.sdk.trace.export import ConsoleSpanExporter

    path.touch(0o600)
    file = stack.enter_context(path.open("a", buffering=1, encoding="utf-8", newline="\n"))
    options: dict[str, Any] = {"out": file, "formatter": lambda item: item.to_json(indent=None) + "\n"}
    return (
        ConsoleSpanExporter(**options),
        ConsoleMetricExporter(**options),
        ConsoleLogRecordExporter(**options),
    )
