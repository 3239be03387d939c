"""Gives the data what tables about its rows say: corrections, reviewers' answers and votes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from streamhs.data.corrections import Corrections
from streamhs.data.dataset import Dataset
from streamhs.data.reviewed import Reviewed
from streamhs.engine.passes import Passes
from streamhs.model.classes import Label
from streamhs.support.errors import InputError
from streamhs.support.events import notice, warn
from streamhs.support.paths import PathLike
from streamhs.support.types import Array
from streamhs.support.wording import counted
from streamhs.workflows.sheets.labels import KnownLabels

if TYPE_CHECKING:
    from streamhs.workflows.sheets.answers import AnsweredSheet


@dataclass(frozen=True)
class Sheets:
    """A later sheet overrules an earlier, and reviewed ones come after corrections."""

    corrections: tuple[PathLike, ...]
    encoding: str | None = None
    reviewed: tuple[PathLike, ...] = ()
    votes: tuple[PathLike, ...] = ()

    def __post_init__(self) -> None:
        if self.votes and self.corrections:
            raise InputError(
                "--corrections changes labels, and --votes takes their place. Give the sheet with "
                "--reviewed instead."
            )

    @property
    def paths(self) -> tuple[PathLike, ...]:
        return *self.corrections, *self.reviewed, *self.votes

    def with_votes(self, dataset: Dataset, memory: int) -> Dataset:
        from streamhs.workflows.sheets.votes import with_votes  # Arrow is slow to import.

        return with_votes(dataset, self.votes, self.encoding, memory)

    def apply(self, passes: Passes, classes: Sequence[Label], positive: Label | None) -> Dataset:
        """The data with the answers laid over its labels. They may also name any of `classes`."""
        if not (self.corrections or self.reviewed):
            return passes.dataset
        from streamhs.workflows.sheets.answers import AnsweredSheet, read_answers

        dataset, known = passes.dataset, KnownLabels(passes, classes, positive)
        corrected, reviewed = (
            AnsweredSheet.all_in(paths, self.encoding, passes, known)
            for paths in (self.corrections, self.reviewed)
        )
        answers, stored = read_answers([*corrected, *reviewed], passes)
        changes: dict[int, Any] = {
            position: answers[position]
            for position in answers.keys() & stored.keys()
            if known.differ(stored[position], answers[position])
        }
        unvoted: dict[int, Any] = {}
        if dataset.votes and dataset.weights and not dataset.has_user_weights:
            unvoted = {position: answers[position] for position in answers.keys() - stored.keys()}
            votes = dataset.votes.counting(np.array(sorted(unvoted), np.int64))
            dataset = replace(dataset, votes=votes, weights=votes.counted)
        changed = f"changed {counted(len(changes), 'label')}, of {len(answers):,} reviewed"
        if self.reviewed:
            notice(f"The answers {changed}.")
            _warn_of_unconfirmed(reviewed, changes)
            dataset = replace(dataset, reviewed=_reviewed(reviewed, stored | unvoted))
        else:
            notice(f"The corrections {changed}. With --reviewed, a fit learns from their pattern.")
        if not (changes := dict(sorted((changes | unvoted).items()))):
            return dataset
        attributes = dataset.attributes | ({"labels": known.names} if known.names else {})
        corrections = Corrections(np.array(list(changes)), _array(list(changes.values())))
        return replace(dataset, corrections=corrections, attributes=attributes)


def _reviewed(sheets: Sequence["AnsweredSheet"], stored: Mapping[int, Any]) -> Reviewed | None:
    rounds: dict[int, int] = {}
    for number, sheet in enumerate(sheets):
        rounds = dict.fromkeys(sheet.answers.keys() & stored.keys(), number) | rounds
    if not (positions := sorted(rounds)):
        warn("No reviewed row has an answer, so nothing is learned. Fill in the column corrected.")
        return None
    return Reviewed(
        np.array(positions),
        _array([stored[position] for position in positions]),
        np.array([rounds[position] for position in positions]),
        np.array([position in sheets[rounds[position]].spot_checks for position in positions]),
        tuple(sheet.n_skipped for sheet in sheets),
    )


def _warn_of_unconfirmed(sheets: Sequence["AnsweredSheet"], changes: Mapping[int, Any]) -> None:
    for sheet in sheets:
        if sheet.answers and sheet.answers.keys() <= changes.keys():
            warn(
                f"{sheet.name} confirms no label: each of its answers is a change, which teaches "
                "that every suspect is wrong. Where a label is right, repeat it in the column "
                "corrected. If only the wrong ones were filled in, use --corrections."
            )


def _array(labels: list[Any]) -> Array:
    return np.array(labels, object if any(isinstance(label, str) for label in labels) else None)
