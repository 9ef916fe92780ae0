"""Finds out whether something would export telemetry, without importing OpenTelemetry."""

from typing import Any, Final

from benzene import Services
from benzene_hosting.configuration import Configuration
from benzene_hosting.parts import HostKind, if_imported

SIGNALS: Final = {"TRACES": ("trace", "TracerProvider"), "METRICS": ("metrics", "MeterProvider")}
#: The only exporter that is scraped. The others push.
PROMETHEUS: Final = ("METRICS", "prometheus")


def otel_variables(config: Configuration, kind: HostKind) -> dict[str, str]:
    """The `OTEL_*` variables of the environment and of `.env`. A test host has none."""
    entries = () if kind.is_test else config.entries
    named = ((entry.path[0].upper(), entry.value) for entry in entries if len(entry.path) == 1)
    return {name: str(value).strip() for name, value in named if name.startswith("OTEL_")}


def exporters(variables: dict[str, str], signal: str) -> list[str]:
    """The names of the exporters that the variables ask for."""
    if variables.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return []
    prefix = "OTEL_EXPORTER_OTLP"
    addressed = variables.get(f"{prefix}_ENDPOINT") or variables.get(f"{prefix}_{signal}_ENDPOINT")
    listed = variables.get(f"OTEL_{signal}_EXPORTER") or ("otlp" if addressed else "")
    return [name for each in listed.lower().split(",") if (name := each.strip()) not in ("", "none")]


def registered_provider(services: Services, signal: str) -> Any:
    """The key under which the application registered a provider, if it did."""
    module, name = SIGNALS[signal]
    keys = (getattr(if_imported(f"opentelemetry.{sdk}{module}"), name, None) for sdk in ("", "sdk."))
    return next((key for key in keys if key is not None and key in services), None)


def global_provider(signal: str) -> Any:
    """The process's provider, if one has been set."""
    module, _ = SIGNALS[signal]
    getter = "get_tracer_provider" if signal == "TRACES" else "get_meter_provider"
    get = getattr(if_imported(f"opentelemetry.{module}"), getter, None)
    provider = get and get()
    is_proxy_or_no_op = type(provider).__module__.startswith(f"opentelemetry.{module}")
    return None if is_proxy_or_no_op else provider


def has_provider(services: Services, signal: str) -> bool:
    return bool(registered_provider(services, signal) or global_provider(signal))
