"""The second process that helps to index a large folder. Its one argument is the folder."""

import sys

from rollmark.history.index import collect_garbage_rarely
from rollmark.history.store import open_store

if __name__ == "__main__":
    collect_garbage_rarely()
    open_store(sys.argv[1]).index_from_the_start()
