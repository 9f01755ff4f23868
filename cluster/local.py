"""A Ray cluster of two nodes on loopback, for trying `ray job submit`. Ctrl-C stops it.

Each node has a separate RUAL_HOME, to simulate having no shared disk. A worker node that dies
is replaced, as KubeRay would replace it.
"""

import os
import secrets
import shlex
import signal
import tempfile
import time
from contextlib import suppress
from typing import Annotated

import typer
from huggingface_hub.constants import HF_HOME

from rual_core.files import get_home
from rual_platform.__main__ import handle_sigterm
from rual_platform.execution.local_ray import configure_loopback_head, preserve_sigterm_handler

OBJECT_STORE_BYTES = 100 << 20


def main(
    head_cpus: int = 1,
    cpus: Annotated[int, typer.Option(help="CPUs per worker node.")] = 1,
    gpus: Annotated[
        int, typer.Option(help="Logical GPUs per worker node, which need not exist.")
    ] = 0,
    nodes: Annotated[int, typer.Option(min=1, help="Number of nodes, including the head.")] = 2,
    port: Annotated[int, typer.Option(help="Port of the job API and the dashboard.")] = 8265,
) -> None:
    signal.signal(signal.SIGTERM, handle_sigterm)
    home, token = get_home(), secrets.token_hex(32)
    os.environ.update(RUAL_HOME=str(home), HF_HOME=HF_HOME)  # the head's HOME is not the user's
    with preserve_sigterm_handler(), configure_loopback_head(token):
        from ray.cluster_utils import Cluster

        cluster = Cluster()
        cluster.add_node(
            num_cpus=head_cpus,
            num_gpus=0,
            object_store_memory=OBJECT_STORE_BYTES,
            include_dashboard=True,
            dashboard_port=port,
            dashboard_agent_listen_port=0,
        )

    temp_directory = tempfile.TemporaryDirectory(
        dir="/tmp"
    )  # private, and short enough for sockets

    def add_worker() -> None:
        os.environ["RUAL_HOME"] = tempfile.mkdtemp(dir=temp_directory.name)
        with preserve_sigterm_handler():
            cluster.add_node(
                temp_dir=os.environ["RUAL_HOME"],  # avoids overwriting the head's job code
                num_cpus=cpus,
                num_gpus=gpus,
                object_store_memory=OBJECT_STORE_BYTES,
                dashboard_agent_listen_port=0,
            )

    for _ in range(nodes - 1):
        add_worker()
    environment = {
        "RAY_ADDRESS": cluster.address,
        "RAY_API_SERVER_ADDRESS": f"http://127.0.0.1:{port}",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": token,
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    env_file = home / "ray" / "cluster.env"
    env_file.unlink(missing_ok=True)
    env_file.touch(0o600)
    env_file.write_text("".join(f"export {name}={value}\n" for name, value in environment.items()))
    print(f"Ready. In another shell: source {shlex.quote(str(env_file))}", flush=True)
    with suppress(KeyboardInterrupt):
        while True:
            time.sleep(1)
            for node in list(cluster.worker_nodes):
                if "raylet" in dict(node.dead_processes()):
                    cluster.remove_node(node, allow_graceful=False)
                    add_worker()
    env_file.unlink()
    cluster.shutdown()
    temp_directory.cleanup()


if __name__ == "__main__":
    typer.run(main)
