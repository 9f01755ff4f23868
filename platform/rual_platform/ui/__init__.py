"""The MLflow UI on loopback, for the user who started it."""

import logging
import os
import secrets
import socket
import warnings
from urllib.parse import urlsplit
from wsgiref.types import WSGIApplication

from werkzeug.serving import make_server

from rual_core.errors import UserError
from rual_core.files import get_home
from rual_platform.log import logger
from rual_platform.tracking.tracker import UI_HOST, Tracker
from rual_platform.ui.auth import TOKEN_PARAMETER, TokenAuthMiddleware


def serve_ui(port: int) -> None:
    """Serve until interrupted. There is no child process, so the token stays in memory."""
    with Tracker() as tracker:
        url = f"{tracker.get_experiment_url(port)}/runs?workflowType=machine_learning"
    if tracker.is_server:
        logger.info(f"MLFLOW_TRACKING_URI is a server with a UI of its own: {url}")
        return
    try:
        # Bind before printing the URL, so that no other process can receive the token.
        listener = socket.create_server((UI_HOST, port))
    except OSError as error:
        raise UserError(
            f"Cannot listen on port {port}: {error.strerror}. Choose another with --port."
        ) from None
    with listener:
        token = secrets.token_urlsafe(32)
        app = TokenAuthMiddleware(_load_mlflow_app(tracker.uri), token, f"rual-ui-{port}")
        logging.getLogger("werkzeug").setLevel(logging.CRITICAL)  # it logs URLs with the token
        server = make_server(UI_HOST, port, app, threaded=True, fd=listener.fileno())
        login_url = urlsplit(url)._replace(query=f"{TOKEN_PARAMETER}={token}").geturl()
        logger.info(f"Open {login_url}")
        logger.info(
            "The token in this URL grants full access to your runs. Ctrl-C stops the server."
        )
        server.serve_forever()


def _load_mlflow_app(store_uri: str) -> WSGIApplication:
    """MLflow's Flask app. Its FastAPI app would add an assistant that runs shell commands."""
    # `mlflow server` configures its workers with these, and `mlflow.server` reads them on import.
    os.environ.update(
        _MLFLOW_SERVER_FILE_STORE=store_uri,
        _MLFLOW_SERVER_ARTIFACT_ROOT="mlflow-artifacts:/",
        _MLFLOW_SERVER_ARTIFACT_DESTINATION=str(get_home() / "mlartifacts"),
        _MLFLOW_SERVER_SERVE_ARTIFACTS="true",
        MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false",
        MLFLOW_MODEL_CATALOG_URI="",  # otherwise it downloads a list of language models
    )
    warnings.filterwarnings("ignore", message="starlette.middleware.wsgi is deprecated")
    from mlflow.server import app
    from mlflow.server.handlers import initialize_backend_stores

    initialize_backend_stores(store_uri, store_uri)
    return app
