"""Writes a model for a service that has no streamhs, with made-up rows to check it by."""

import json
from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple

from streamhs.model.fitted import Model
from streamhs.model.light.weights_file import write_weights
from streamhs.model.packed import narrowest
from streamhs.storage.drafts import new_file
from streamhs.support.errors import InputError
from streamhs.support.events import warn
from streamhs.support.paths import PathLike
from streamhs.workflows.export.examples import examples
from streamhs.workflows.export.module import module_source


class ExportedFiles(NamedTuple):
    output: str
    weights: str | None
    examples: str

    @classmethod
    def of(cls, target: PathLike) -> "ExportedFiles":
        stem, _, ending = str(target).rpartition(".")
        if not stem or ending.lower() not in ("onnx", "py"):
            raise InputError(f"{target}: the format is unknown. End it in .onnx or .py.")
        weights = f"{stem}.weights" if ending.lower() == "py" else None
        return cls(str(target), weights, f"{target}.examples.json")


def export(model: Model, target: PathLike) -> ExportedFiles:
    """No file appears until all are complete."""
    names = ExportedFiles.of(target)
    model.require_finite()
    scorer = model.in_label_order().light_scorer
    differences: list[str] = []
    if names.weights:
        content = module_source().encode()
    else:
        try:
            from streamhs.workflows.export.onnx_graph import onnx_file
        except ModuleNotFoundError:
            raise InputError(
                f"{target} needs the package onnx. Install streamhs with its onnx extra, or export "
                "to a name that ends in .py."
            ) from None
        content, differences = onnx_file(scorer)
    with ExitStack() as stack:
        stack.enter_context(new_file(target)).write(content)
        text = json.dumps(examples(model, scorer, is_graph=not names.weights), allow_nan=False)
        stack.enter_context(new_file(names.examples)).write(f"{text}\n".encode())
        if names.weights:
            narrow = replace(scorer, coef=narrowest(scorer.coef))
            write_weights(narrow, stack.enter_context(new_file(names.weights)))
    for difference in differences:
        warn(f"{target}: {difference}")
    return names
