import pytest

from rollmark.history.importing.importer import import_files


@pytest.fixture
def bring(store, tmp_path):
    def bring(content, name="my history.csv", test=None, time=None):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return import_files(store, [path], test, time)

    return bring
