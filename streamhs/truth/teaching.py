"""Makes a teacher from some passes' votes and answers, and passes that yield its targets."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from streamhs.data.block import Block
from streamhs.data.labels import Census, Labels
from streamhs.data.targets import Targets
from streamhs.engine.job import Footprint, Job, accumulated, added
from streamhs.engine.memory_plan import MemoryPlan
from streamhs.engine.passes import Passes
from streamhs.model.classes import rest_label
from streamhs.sampling.class_pilot import draw_class_pilot
from streamhs.sampling.folds import FoldModels, folds_of
from streamhs.solvers.validation import calibration_for
from streamhs.support.events import warn
from streamhs.support.types import Array
from streamhs.support.wording import listing, quoted
from streamhs.truth import crowd
from streamhs.truth.crowd import Crowd, Tally, agreed_precisions
from streamhs.truth.noise import NoiseModel, held_out_losses, standard_errors, supported_ridge
from streamhs.truth.teacher import CodedVotes, Prior, Teacher

# Annotators get confusion matrices of their own if these take no more than this share of memory.
MATRIX_SHARE = 1 / 128
# An audit's teacher estimates the annotators this many times.
TALLIES = 3


class Answers(NamedTuple):
    """The reviewed rows."""

    rows: Block
    """With the given labels as codes."""
    codes: Array
    """The true ones."""

    @classmethod
    def of(cls, passes: Passes) -> Self:
        reviewed, coding = passes.dataset.reviewed, passes.pipeline.coding
        assert reviewed
        assert coding
        rows = passes.take(reviewed.positions)
        return cls(rows._replace(codes=coding.encode(reviewed.given)), rows.codes.astype(np.intp))


@dataclass(frozen=True)
class Inference:
    """The steps towards a teacher. They share passes over the given labels, and a sample."""

    passes: Passes
    sample: Block
    seed: int

    @classmethod
    def of(cls, passes: Passes, seed: int) -> Self:
        dataset = replace(passes.dataset, target_bytes=4 * len(passes.classes))
        plan = MemoryPlan.of(dataset, passes.plan.memory)
        passes = replace(passes.piped(dataset=dataset), plan=plan, journal=None)
        return cls(passes, draw_class_pilot(passes, seed), seed)

    @property
    def has_all_rows(self) -> bool:
        return self.sample.n_rows == self.passes.n_rows

    def first_teacher(self) -> Teacher:
        """One that goes by the labels or votes alone."""
        reviewed, n_classes = self.passes.dataset.reviewed, len(self.passes.classes)
        answered = reviewed.positions if reviewed else np.zeros(0, np.int64)
        return Teacher(n_classes, answered, votes=_coded_votes(self.passes))

    def taught(self, teacher: Teacher) -> Passes:
        """The passes, with this teacher's targets."""
        targets, coding = Targets(teacher, teacher.answered, self.seed), self.passes.pipeline.coding
        assert coding
        drawn = np.bincount(self.taught_sample(teacher).codes, minlength=teacher.n_classes)
        counts = np.diff(np.cumsum(drawn) * self.passes.n_rows // drawn.sum(), prepend=0)
        coding = replace(coding, counts=tuple(counts.tolist()))
        return self.passes.piped(targets=targets, coding=coding)

    def taught_sample(self, teacher: Teacher) -> Block:
        targets = Targets(teacher, teacher.answered, self.seed)
        return targets(self.sample, self.passes.pipeline.class_costs)

    def prior(self, models: FoldModels, rows: Block) -> Prior:
        """These models, calibrated to the codes of some rows."""
        folds = folds_of(rows, len(models.linears), models.seed)
        parts = [(linear, rows.take(folds == j)) for j, linear in enumerate(models.linears)]
        calibration = calibration_for(self.passes, [part for part in parts if part[1].n_rows])
        return Prior(models, calibration, self.passes.pipeline.class_costs)

    def tally(self, teacher: Teacher) -> Tally:
        """One pass, which reads the features only if the teacher has a use for them."""
        assert teacher.votes
        size = 4 * crowd.FOLDS * len(teacher.votes.stored.annotators) * teacher.n_classes**2
        job = _TallyVotes(teacher, size <= MATRIX_SHARE * self.passes.plan.memory)
        if self.has_all_rows:
            return self.passes.over(self.sample).run(job)
        if teacher.prior is None:
            return self.passes.scan_labels(job)
        return self.passes.run(job, "weighing the annotators")

    def with_crowd(self, teacher: Teacher, tally: Tally) -> Teacher:
        """The annotators are judged by the teacher's true labels, which then change in turn."""
        assert teacher.votes
        precisions = None
        if tally.is_mostly_rules:
            precisions = agreed_precisions(teacher.votes.on(self.sample), *tally.cast.shape)
        return replace(teacher, crowd=Crowd.of(tally, precisions))


def with_noise(teacher: Teacher, answers: Answers) -> Teacher:
    clues = teacher.clues(answers.rows)
    ridge = supported_ridge(clues, answers.codes)
    return replace(teacher, noise=NoiseModel.fit(clues, answers.codes, ridge))


def teacher_for(passes: Passes, models: FoldModels, seed: int = 0) -> Teacher | None:
    """For held-out scores that are at hand. None where there are neither votes nor answers."""
    dataset = passes.dataset
    if not (dataset.reviewed or dataset.votes):
        return None
    inference = Inference.of(passes, seed)
    teacher = replace(inference.first_teacher(), prior=inference.prior(models, inference.sample))
    for _ in range(TALLIES if dataset.votes else 0):
        teacher = inference.with_crowd(teacher, inference.tally(teacher))
        teacher = replace(teacher, prior=inference.prior(models, inference.taught_sample(teacher)))
    return with_noise(teacher, Answers.of(passes)) if dataset.reviewed else teacher


def is_still_learning(teacher: Teacher, passes: Passes) -> bool:
    """Whether all the answers teach clearly more than half of them, so that more would pay."""
    if not (teacher.noise and teacher.noise.has_pattern):
        return False
    answers = Answers.of(passes)
    clues = teacher.clues(answers.rows)
    whole, half = (held_out_losses(clues, answers.codes, teacher.noise.ridge, n) for n in (1, 2))
    return standard_errors(half - whole) > 1


def _coded_votes(passes: Passes) -> CodedVotes | None:
    if (votes := passes.dataset.votes) is None:
        return None
    coding, numbers = passes.pipeline.coding, np.arange(len(votes.labels))
    assert coding
    labels = Labels(Census.of(numbers, numbers), list(votes.labels), "", (), coding.as_typed)
    positive = coding.classes[1] if coding.classes[0] == rest_label(coding.classes[1]) else None
    theirs = labels.for_model(coding.classes, positive, strangers=True)
    codes = theirs.encode(numbers).astype(np.intp)
    if strangers := [votes.labels[j] for j in np.flatnonzero(codes == len(coding.classes))]:
        warn(
            f"Votes for {listing(map(quoted, strangers))} are left out, since no row has such a "
            "label as its majority. Check the spelling."
        )
    return CodedVotes(votes, np.where(codes < len(coding.classes), codes, -1))


@dataclass(frozen=True)
class _TallyVotes(Job[Tally]):
    teacher: Teacher
    is_full: bool

    def map(self, block: Block) -> Tally:
        votes = self.teacher.votes
        assert votes
        truth, n_annotators = self.teacher.probabilities(block).T, len(votes.stored.annotators)
        return Tally.of(votes.on(block), truth, votes.folds(block), n_annotators, self.is_full)

    def combine(self, earlier: Any, later: Any) -> Any:
        return added(earlier, later)

    def add(self, total: Any, later: Any) -> Any:
        return accumulated(total, later)

    def footprint(self, block_rows: int) -> Footprint:
        assert self.teacher.votes
        k = self.teacher.n_classes
        pairs = k * len(self.teacher.votes.stored.annotators)
        return Footprint(8 * (3 * pairs + k * k) + 4 * crowd.FOLDS * pairs * k * self.is_full)
