"""Runs every benchmark in turn, each in a process of its own; or only those named."""

import subprocess
import sys

ALL = (
    "everyday",
    "shapes",
    "container",
    "http_calls",
    "files",
    "payloads",
    "formats",
    "sending",
    "telemetry",
    "rabbitmq",
    "kafka",
    "grpc_calls",
    "mcp_calls",
    "aws_lambda",
    "aws_services",
    "azure_functions",
    "azure_storage",
    "azure_workers",
    "pubsub",
    "auth",
    "limits",
    "reliability",
    "queues",
    "scaling",
    "scaling_http",
    "scaling_commands",
)

failed = []
for name in sys.argv[1:] or ALL:
    print(f"\n== {name}", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"]).returncode:
        failed.append(name)
sys.exit(f"These did not finish: {', '.join(failed)}" if failed else 0)
