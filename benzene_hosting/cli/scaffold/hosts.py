"""What a new project needs for each host."""

from typing import NamedTuple

from benzene_hosting.parts import HostKind


class HostFiles(NamedTuple):
    """In `mounts`, `$package` is the project's package."""

    extras: tuple[str, ...]
    imports: str
    mounts: tuple[str, ...]
    how_to_run: str
    files: tuple[str, ...]
    #: The template of the README's section on deploying.
    deploying: str
    #: The template of the README's paragraph on running locally.
    running: str = "running-http.md"
    #: What the image sets besides the address.
    image_variables: str = ""


_HTTP = "from benzene_hosting.http import Http"
_IMAGE = ("Dockerfile", ".dockerignore")
_SERVER = HostFiles(("http",), _HTTP, ("Http()",), "benzene run", _IMAGE, "deploying-image.md")
HOSTS: dict[str, HostFiles] = {
    HostKind.SERVER: _SERVER,
    HostKind.WEB: _SERVER._replace(how_to_run="benzene run --host web"),
    HostKind.WORKER: HostFiles(
        ("rabbitmq",),
        "from benzene_hosting.rabbitmq import RabbitMqConsumer",
        ('RabbitMqConsumer(url="amqp://localhost/", queue="$package", declare=True)',),
        "benzene run --host worker",
        _IMAGE,
        "deploying-worker.md",
        "running-worker.md",
        " BENZENE__HOST__HEALTH_PORT=8080",
    ),
    HostKind.LAMBDA: HostFiles(
        ("aws", "http"),
        f"from benzene_hosting.aws import ApiGateway, AwsLambda, Sqs\n{_HTTP}",
        ("Http()", "AwsLambda(ApiGateway(), Sqs())"),
        "benzene run  # locally; on Lambda, the handler is lambda_function.handler",
        ("lambda_function.py", "build_lambda.py", "template.yaml"),
        "deploying-lambda.md",
    ),
    HostKind.FUNCTIONS: HostFiles(
        ("azure", "http"),
        f"from benzene_hosting.azure import AzureFunctions, HttpTrigger\n{_HTTP}",
        ("Http()", "AzureFunctions(HttpTrigger())"),
        "benzene run  # or `func start --python`, on the Functions host",
        ("function_app.py", "host.json", "requirements.txt", ".funcignore"),
        "deploying-functions.md",
    ),
}
