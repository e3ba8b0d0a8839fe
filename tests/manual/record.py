"""Follows guides, and puts each command's real output into the page where the page shows something else.

    python -m tests.manual.record FOLDER guides/first-suite.md guides/pull-requests.md

FOLDER is the reader's project. It is kept, so that later guides can go on in it.
"""

import sys
from pathlib import Path

from tests.manual.pages import DOCS, follow, shows


def record(page, folder):
    start = 0
    for command, shown, printed in follow(page, folder):
        print(f"$ {command}\n{printed}", end="", flush=True)
        text = (DOCS / page).read_text()
        start = text.index(f"$ {command}\n", start) + len(f"$ {command}\n")
        if not shows(shown, printed):
            (DOCS / page).write_text(text[:start] + text[start:].replace(shown, printed, 1))


if __name__ == "__main__":
    project = Path(sys.argv[1]).resolve()
    project.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[2:]:
        record(name, project)
