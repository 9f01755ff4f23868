import atexit
import gc
import os
import signal
import sys
from types import FrameType

from rual_platform.sources import use_one_checkout

INTERRUPTED_EXIT_CODE = 130


def is_interrupt(error: BaseException | None) -> bool:
    """Return whether `error` is a KeyboardInterrupt or was raised while handling one."""
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None


def handle_sigterm(signal_number: int, frame: FrameType | None) -> None:
    """Unwind as for Ctrl-C. `timeout` sends SIGTERM twice, which must not abort the cleanup."""
    if not is_interrupt(sys.exception()):
        raise KeyboardInterrupt


def skip_final_collection() -> None:
    if "triton" not in sys.modules:  # its bindings would print a report of leaked objects
        gc.freeze()


def main() -> None:
    signal.signal(signal.SIGTERM, handle_sigterm)
    os.environ["MPLBACKEND"] = "agg"  # plots only go to files
    try:
        use_one_checkout()
        # Cyclic GC over torch, Ray and MLflow, during import and at exit, takes three seconds.
        gc.set_threshold(50_000)
        atexit.register(skip_final_collection)
        from rual_platform import cli

        cli.main()
    except (KeyboardInterrupt, Exception) as error:
        if not is_interrupt(error):  # an interrupted import can raise ImportError instead
            raise
        sys.exit(INTERRUPTED_EXIT_CODE)
    finally:  # an exception in an atexit handler would print a traceback
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


if __name__ == "__main__":
    main()
