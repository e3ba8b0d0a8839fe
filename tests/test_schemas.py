import json

import jsonschema
import pytest

from rollmark.files.scalars import plain
from rollmark.files.yaml_file import read_yaml
from rollmark.suite.jinja import read_template
from schemas.generate import schema_files
from tests.support import REPOSITORY


def test_the_schemas_are_current():
    for path, schema in schema_files().items():
        assert json.loads(path.read_text()) == schema, f"{path.name} is out of date; run `make schemas`"


@pytest.mark.parametrize(
    ("name", "pattern", "read"),
    [
        ("suite", "release_tests.yaml", read_yaml),
        ("compute-template", "compute_templates/*cpus.yaml", read_template),
        ("app-config", "compute_templates/app_config.yaml", read_template),
        ("env-spec", "envs/*.yaml", read_yaml),
    ],
)
def test_an_editor_would_accept_our_own_files_and_flag_a_typo(name, pattern, read):
    validator = jsonschema.Draft202012Validator(
        json.loads((REPOSITORY / f"schemas/{name}.schema.json").read_text())
    )
    documents = [plain(read(path)) for path in REPOSITORY.glob(pattern)]
    assert documents
    for document in documents:
        validator.validate(document)
        (document[0] if isinstance(document, list) else document)["tymeout"] = 1
        assert not validator.is_valid(document)
