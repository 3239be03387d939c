"""The data that a user named. Naming it imports nothing that reads it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from streamhs.files.options import DEFAULT_X, ReadOptions
from streamhs.model.alignment import OnLacking
from streamhs.support.errors import InputError
from streamhs.support.paths import PathLike
from streamhs.support.types import Array

if TYPE_CHECKING:
    from streamhs.data.corrections import SheetFiles

PLAIN = ReadOptions()


@dataclass(frozen=True)
class Request:
    """The data that a user named, and how to read it."""

    X: Any
    y: Any = None
    options: ReadOptions = PLAIN
    x_name: str = DEFAULT_X
    y_name: str = "y"
    sample_weight: Any = None
    sheets: "SheetFiles | None" = None
    kept: Mapping[str, Array] = field(default_factory=dict)
    """Columns of text that come beside X, for the outputs."""
    kept_roles: Mapping[str, str | int] = field(default_factory=dict)
    grows: bool = False
    """Whether the rows may add categories and words to the schema that they are read with."""
    on_lacking: OnLacking | None = None
    groups: Any = None

    @classmethod
    def of(cls, X: Any, y: Any = None, sample_weight: Any = None) -> "Request":
        """X may be a Request already, which is how Python users give options for reading."""
        if isinstance(X, Request):
            return replace(X, y=y, sample_weight=sample_weight)
        return cls(X, y, sample_weight=sample_weight)

    @property
    def has_votes(self) -> bool:
        return bool(self.sheets and self.sheets.votes)

    def refuse_evidence(self, work: str) -> None:
        """For work that takes one label for each row."""
        if self.sheets and (self.sheets.votes or self.sheets.reviewed):
            option = "--reviewed" if self.sheets.reviewed else "--votes"
            raise InputError(
                f"{work} cannot use {option}, since that is learned from all the rows at once. "
                "Give it to fit. To change only the answered labels, use --corrections."
            )

    @property
    def file_options(self) -> ReadOptions:
        return replace(self.options, x_name=self.x_name, y_name=self.y_name)


def locations(X: Any) -> list[PathLike]:
    """The paths or URLs that X is, if it is any."""
    items = X if isinstance(X, list | tuple) else [X]
    return list(items) if all(isinstance(item, str | os.PathLike) for item in items) else []
