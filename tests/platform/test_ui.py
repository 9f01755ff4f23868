"""`rual ui` on real MLflow."""

import re
import signal
import socket
from contextlib import contextmanager
from types import SimpleNamespace

import psutil
import pytest
import requests
from commands import is_loopback, wait_for_exit

API = "api/2.0/mlflow"
EXPERIMENT_PATH = f"{API}/experiments/get-by-name?experiment_name=rual"


@contextmanager
def start_ui(rual, stop_signal):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    process = rual.start("ui", "--port", port)
    try:
        line = next(line for line in process.stderr if line.startswith("Open "))
        login_url, token = re.search(r"(http\S+token=([\w-]+)\S*)", line).groups()
        url = f"http://127.0.0.1:{port}"
        yield SimpleNamespace(url=url, login_url=login_url, token=token, port=port, pid=process.pid)
    finally:
        process.send_signal(stop_signal)
        output = "".join(wait_for_exit(process, timeout=60))
    assert token not in output  # no access log


@pytest.fixture(scope="module")
def server(rual):
    with start_ui(rual, signal.SIGTERM) as server:
        yield server


@pytest.fixture(scope="module")
def run_id(server, rual):
    client = rual.mlflow
    run_id = client.create_run(client.get_experiment_by_name("rual").experiment_id).info.run_id
    client.log_text(run_id, "private", "predictions.txt")
    return run_id


@pytest.fixture
def session(server):
    with requests.Session() as session:
        session.get(server.login_url).raise_for_status()
        yield session


@pytest.mark.parametrize("token", [None, "", "incorrect", "é"])
def test_requests_without_valid_token_are_rejected(token, server, run_id, rual):
    credentials = token is not None and {
        "params": {"token": token},
        "headers": {"Authorization": f"Bearer {token}"},
        "cookies": {f"rual-ui-{server.port}": token},
    }
    body = {"run_id": run_id, "key": "test/acc", "value": 1, "timestamp": 0}
    for method, path in (
        ("GET", ""),
        ("GET", EXPERIMENT_PATH),
        ("GET", f"get-artifact?run_id={run_id}&path=predictions.txt"),
        ("POST", "graphql"),
        ("POST", f"{API}/runs/log-metric"),
        ("POST", f"{API}/runs/delete"),
    ):
        response = requests.request(method, f"{server.url}/{path}", json=body, **credentials or {})
        assert response.status_code == 401 and not response.cookies
    run = rual.mlflow.get_run(run_id)
    assert run.info.lifecycle_stage == "active" and not run.data.metrics


def test_login_url_sets_cookie_and_redirects_without_token(server):
    response = requests.get(server.login_url, allow_redirects=False)
    assert response.headers["Location"] == "/"
    assert {"HttpOnly", "SameSite=Lax"} <= set(response.headers["Set-Cookie"].split("; "))


def test_cookie_and_bearer_header_grant_access(server, session, run_id):
    url = f"{server.url}/get-artifact?run_id={run_id}&path=predictions.txt"
    assert session.get(url).text == "private"
    assert requests.get(url, headers={"Authorization": f"Bearer {server.token}"}).text == "private"


def test_cookie_requires_same_origin(server, session, run_id):
    url, body = f"{server.url}/{API}/runs/set-tag", {"run_id": run_id, "key": "a", "value": "b"}
    assert session.post(url, json=body, headers={"Origin": server.url}).status_code == 200
    assert session.post(url, json=body, headers={"Origin": "http://127.0.0.1:1"}).status_code == 401


def test_assistant_is_disabled_and_host_header_is_validated(server, session):
    assert session.get(f"{server.url}/ajax-api/3.0/mlflow/assistant/config").status_code == 404
    headers = {"Host": "other.invalid", "Authorization": f"Bearer {server.token}"}
    assert requests.get(f"{server.url}/{EXPERIMENT_PATH}", headers=headers).status_code == 403


def test_server_is_one_loopback_process_without_telemetry(server, session):
    config = session.get(f"{server.url}/ajax-api/3.0/mlflow/ui-telemetry").json()
    assert config["disable_ui_telemetry"]
    process = psutil.Process(server.pid)
    assert not process.children()
    assert {is_loopback(connection.laddr.ip) for connection in process.net_connections()} == {True}


def test_token_is_not_in_command_line_or_files(server, session, rual):
    assert server.token not in " ".join(psutil.Process(server.pid).cmdline())
    files = [path for path in rual.home.parent.rglob("*") if path.is_file()]
    assert files and not any(server.token.encode() in path.read_bytes() for path in files)


def test_port_in_use_is_reported(server, rual):
    assert "--port" in rual.run("ui", "--port", server.port, status=2)[1]


def test_server_generates_new_token_and_stops_on_sigint(server, rual):
    with start_ui(rual, signal.SIGINT) as other_server:
        assert other_server.token != server.token
        assert requests.get(other_server.login_url).ok
    assert not psutil.pid_exists(other_server.pid)
