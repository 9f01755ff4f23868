"""`rual ui`."""

from typing import Annotated

from typer import Option

from rual_platform.cli.options import Storage


def run_ui_command(
    port: Annotated[int, Option(min=1, max=65535)] = 5000, storage: Storage = None
) -> None:
    """Serve the MLflow UI on loopback, behind a token in the printed URL."""
    from rual_platform.ui import serve_ui

    serve_ui(port)
