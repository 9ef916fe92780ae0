import os
import socket
import tempfile

from hypothesis import HealthCheck, settings

pytest_plugins = ["tests.servers.fixtures"]

# Bound, so that the port is ours, and not listening, so that a call to it is refused.
_nowhere = socket.socket()
_nowhere.bind(("127.0.0.1", 0))

# No test may reach for real credentials, a metadata service or a cloud itself.
os.environ.update(
    AWS_ENDPOINT_URL=f"http://127.0.0.1:{_nowhere.getsockname()[1]}",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    PUBSUB_EMULATOR_HOST=f"127.0.0.1:{_nowhere.getsockname()[1]}",
    GOOGLE_APPLICATION_CREDENTIALS=os.devnull,
    NO_GCE_CHECK="true",
)
# The console's key stays out of the user's home.
_state = tempfile.TemporaryDirectory()
os.environ["XDG_STATE_HOME"] = _state.name
for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "GOOGLE_CLOUD_PROJECT", "KUBERNETES_SERVICE_HOST"):
    os.environ.pop(name, None)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
