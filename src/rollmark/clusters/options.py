"""The keys that a back end adds to compute templates, under `backends: {NAME: …}`."""

import os

from rollmark.clusters.installed import backend_names
from rollmark.errors import UsageError, did_you_mean
from rollmark.files.models import Model, parse_model
from rollmark.suite.shape import ClusterShape, NodeGroup


def options_of(model: type[Model], kind: str, shape: ClusterShape, group: NodeGroup) -> Model:
    """The group's keys, then the template's, then variables such as `ROLLMARK_SLURM_PARTITION`.

    `model` is a `FileModel` whose every field has a default. A mistake raises UsageError, with its line.
    """
    template = shape.source
    # Other names pass, since a template may also serve a back end that is not installed here.
    for name in group.backends.keys() - {kind, *backend_names()}:
        if hint := did_you_mean(name, [kind]):
            raise UsageError(f"{template}: backends: unknown back end {name!r}{hint}")
    written = parse_model(model, group.backends.get(kind) or {}, f"{template}: backends.{kind}")
    defaults = {}
    for key in model.model_fields.keys() - written.model_fields_set:
        variable = f"ROLLMARK_{kind}_{key}".upper().replace("-", "_")
        if value := os.environ.get(variable, "").strip():
            defaults[key] = getattr(parse_model(model, {key: value}, variable), key)
    return written.model_copy(update=defaults)
