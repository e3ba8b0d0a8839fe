"""Internal: what a folder's episodes were played with, so that a resumed run can tell if it still holds."""
