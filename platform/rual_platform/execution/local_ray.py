"""A local Ray that listens on loopback, requires a token and makes no outbound request."""

import os
import secrets
import signal
import site
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from rual_core.errors import UserError
from rual_core.files import get_home, write_atomically

LOOPBACK_INTERFACE = "lo0" if sys.platform == "darwin" else "lo"
# A Unix socket's path has at most 107 bytes, or 103 on macOS. Ray appends up to 76 to RAY_TMPDIR:
# /ray/session_DATE_TIME_PID/sockets/NAME.
MAX_RAY_TMPDIR_BYTES = (103 if sys.platform == "darwin" else 107) - 76
FALLBACK_TEMP_DIRECTORIES = "/tmp", "/var/tmp", "/dev/shm"


def create_ray_temp_directory() -> Path:
    """A directory for Ray's sockets and logs that is short enough, and private to this user."""
    name = f"rual-u{os.getuid()}"
    parents = os.environ.get("RAY_TMPDIR"), os.environ.get("TMPDIR"), *FALLBACK_TEMP_DIRECTORIES
    for parent in filter(None, parents):
        directory = Path(parent, name).absolute()
        if len(os.fsencode(directory)) > MAX_RAY_TMPDIR_BYTES:
            continue
        with suppress(OSError):
            with suppress(FileExistsError):
                directory.mkdir(0o700)
            status = directory.lstat()  # another user may have created it, or a symlink
            is_private = status.st_uid == os.getuid() and not status.st_mode & 0o077
            if stat.S_ISDIR(status.st_mode) and is_private:
                return directory
    raise UserError(
        f"Cannot create a private directory {name} for Ray's sockets. Set RAY_TMPDIR to a "
        f"writable directory whose path has at most {MAX_RAY_TMPDIR_BYTES - len(name) - 1} bytes."
    )


@contextmanager
def preserve_sigterm_handler() -> Iterator[None]:
    """Import and start Ray in this block. SIGTERM then acts as Ctrl-C, during and after it."""
    # Ray reads this on import. Its C++ handler would print a stack dump.
    os.environ.setdefault("RAY_DISABLE_FAILURE_SIGNAL_HANDLER", "1")
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    except SystemExit:  # from Ray's Python handler
        raise KeyboardInterrupt from None
    finally:
        with suppress(ValueError):  # outside the main thread, where Ray sets no handler either
            signal.signal(signal.SIGTERM, handler)


def start_local_ray(**options: Any) -> None:
    user_home = str(Path.home())  # the workers keep it
    with configure_loopback_head(secrets.token_hex(32)):
        import ray

        runtime_env = {"env_vars": {"HOME": user_home}}
        ray.init("local", include_dashboard=False, runtime_env=runtime_env, **options)


def reload_ray_settings() -> None:
    """Apply the environment's address and token settings, which Ray reads only once."""
    from ray._private import ray_constants

    raylet = import_module("ray._raylet")  # its type stubs omit these classes

    ray_constants.ENABLE_RAY_CLUSTER = ray_constants.env_bool(
        ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR, sys.platform == "linux"
    )
    raylet.Config.initialize("")
    raylet.AuthenticationTokenLoader.instance().reset_cache()


@contextmanager
def configure_loopback_head(token: str) -> Iterator[None]:
    """Start a Ray head inside this block. Nodes that join it may follow outside."""
    os.environ.update(
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # on every system, this means loopback only
        RAY_USAGE_STATS_ENABLED="0",
        RAY_USAGE_STATS_REPORT_URL="http://127.0.0.1:9/",  # else "statistics are off" is reported
        RAY_AUTH_MODE="token",  # loopback is open to the machine's other users
        RAY_AUTH_TOKEN=token,
        GLOO_SOCKET_IFNAME=LOOPBACK_INTERFACE,
        NCCL_SOCKET_IFNAME=LOOPBACK_INTERFACE,
        RAY_TMPDIR=str(create_ray_temp_directory()),
        PYTHONUSERBASE=site.getuserbase(),
    )
    # Ray's own processes share the cores, and threads that spin while they wait would starve.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    reload_ray_settings()
    # Even with statistics off, a Ray head queries three cloud metadata addresses, unless this file
    # is in its home directory. So it gets a private one.
    head_home, user_home = get_home() / "ray", str(Path.home())
    with write_atomically(head_home / "ray_bootstrap_config.yaml") as temporary_path:
        temporary_path.write_text("{}\n")
    os.environ["HOME"] = str(head_home)
    try:
        yield
    finally:
        os.environ["HOME"] = user_home
