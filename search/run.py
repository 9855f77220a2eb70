"""The entry point for `ray job submit -- python search/run.py`. Equivalent to `stichos search`."""

import sys
from pathlib import Path

if __name__ == "__main__":
    # Python puts search/ first on sys.path, but the `stichos` package is in the repository root.
    sys.path[0] = str(Path(__file__).resolve().parent.parent)

    from stichos.search.cli import create_app, run_app, run_search_command

    app = create_app()
    app.command()(run_search_command)
    run_app(app)
