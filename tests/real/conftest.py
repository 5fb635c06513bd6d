"""llama.cpp's server with a tiny model, and LiteLLM in front of it. `nox -s real` builds both."""

import contextlib
import http.client
import json
import os
import secrets
import socket
import subprocess
import time

import pytest

from tools import model_server

# LiteLLM would otherwise fetch its price list and report its use.
OFFLINE = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS": "True",
    "LITELLM_LOCAL_POLICY_TEMPLATES": "True",
    "LITELLM_LOCAL_BLOG_POSTS": "True",
    "LITELLM_TELEMETRY": "False",
    "HF_HUB_OFFLINE": "1",
}


def is_healthy(port, path):
    with (
        contextlib.suppress(OSError),
        contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection,
    ):
        connection.request("GET", path)
        return connection.getresponse().status == 200
    return False


@contextlib.contextmanager
def serve(command, health_path, log, env=None):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    argv = [*command, "--port", str(port)]
    with (
        log.open("wb") as output,
        subprocess.Popen(argv, stdout=output, stderr=output, env=env, cwd=log.parent) as process,
    ):
        try:
            while not is_healthy(port, health_path):
                assert process.poll() is None, log.read_text()
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    with serve(model_server.command(), "/health", tmp_path_factory.mktemp("llama") / "log") as url:
        yield url


@pytest.fixture(scope="session")
def key():
    """LiteLLM does not start without one. llama.cpp is used with none."""
    return f"sk-{secrets.token_hex(32)}"


@pytest.fixture(scope="session")
def litellm(llama, key, tmp_path_factory):
    folder = tmp_path_factory.mktemp("litellm")
    upstream = {"model": f"hosted_vllm/{model_server.MODEL}", "api_base": f"{llama}/v1"}
    config = {
        "model_list": [{"model_name": model_server.MODEL, "litellm_params": upstream}],
        "general_settings": {"master_key": key},
        "litellm_settings": {"telemetry": False, "drop_params": True},
    }
    (folder / "config.yaml").write_text(json.dumps(config))
    command = ["nice", "litellm", "--config", "config.yaml", "--host", "127.0.0.1"]
    with serve(command, "/health/liveliness", folder / "log", os.environ | OFFLINE) as url:
        yield url
