"""The `ulda` process: the command line, and the changes that affect a whole interpreter."""

import atexit
import gc
import os
import sys
from contextlib import suppress


def run_process() -> None:
    """Run the command line with fewer full collections, and exit without interpreter teardown.

    Both visit every object of PyTorch and timm, which takes about a second. `gc.freeze` would
    avoid that too, but nanobind then reports the frozen objects as leaks.
    """
    exit_status: int | None = None

    # Registered before any library's handler, so it runs after all of them.
    @atexit.register
    def skip_teardown() -> None:
        if exit_status is not None:
            with suppress(OSError):  # the interpreter reports a failed flush itself
                for stream in filter(None, (sys.stdout, sys.stderr)):
                    stream.flush()
                os._exit(exit_status)

    gc.set_threshold(*gc.get_threshold()[:2], 100)
    from ulda.cli import main

    try:
        main()
    except SystemExit as request:
        exit_status = request.code if isinstance(request.code, int) else int(bool(request.code))
        raise


if __name__ == "__main__":
    run_process()
