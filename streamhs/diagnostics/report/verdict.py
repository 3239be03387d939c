"""The findings in plain words."""

from dataclasses import dataclass
from typing import Literal

from streamhs.diagnostics.records import percentage
from streamhs.diagnostics.report.findings import UNSTATED, Findings
from streamhs.diagnostics.theory.certificate import EXCESSIVE_ERROR

Tone = Literal["good", "mixed", "bad"]


@dataclass(frozen=True)
class Statement:
    topic: str
    tone: Tone
    text: str


def verdict(findings: Findings) -> list[Statement]:
    return [_on_error(findings), _on_labels(findings), _on_guarantee(findings)]


def _on_error(findings: Findings) -> Statement:
    result, logistic = findings.evaluation, findings.logistic_error
    low, high = result.interval
    text = f"The model disagrees with {percentage(result.error)} of these labels. "
    tone: Tone = "mixed"
    if logistic is None:
        text += "They are all of one class, so there is no baseline to compare with."
    elif high >= result.majority_error:
        tone = "bad"
        relation = "worse" if low > result.majority_error else "not clearly better"
        text += (
            f"That is {relation} than always predicting the commoner class "
            f"({percentage(result.majority_error)})."
        )
    else:
        relation = "about the same as"
        if high < logistic:
            tone, relation = "good", "better than"
        elif low > logistic:
            tone, relation = "bad", "worse than"
        text += (
            f"That is {relation} logistic regression ({percentage(logistic)}), and better than "
            f"always predicting the commoner class ({percentage(result.majority_error)})."
        )
    if findings.looks_like_training:
        text += " These look like its training rows, so new rows may fare worse."
    return Statement("Error", tone, text)


def _on_labels(findings: Findings) -> Statement:
    audit = findings.audit
    if not audit.contradicted:
        return Statement("Labels", "good", "The model contradicts none of the labels.")
    if None in audit.flip_rates:
        text = "The model predicts one class for every row, so it cannot single out wrong labels."
        return Statement("Labels", "bad", text)
    share = percentage(audit.expected_flips / audit.rows_read)
    return Statement(
        "Labels",
        "mixed",
        f"It contradicts {audit.contradicted} labels, and about {audit.expected_flips:.0f} "
        f"({share} of the rows) look flipped. Near the boundary, wrong labels and overlapping "
        "classes cannot be told apart.",
    )


def _on_guarantee(findings: Findings) -> Statement:
    certificate = findings.certificate
    share = percentage(certificate.epsilon)
    if certificate.feasible is None:
        return Statement("Guarantee", "mixed", certificate.verdict)
    if not certificate.guarantee_applies:
        text = "The features are not normal, so the guarantee does not apply. Go by the error."
        return Statement("Guarantee", "mixed", text)
    if not certificate.feasible:
        text = (
            f"The model's direction fails the test for {share} wrong labels: either it is off, "
            "or more labels than that are wrong."
        )
        return Statement("Guarantee", "bad", text)
    if not certificate.enough_rows:
        text = f"There are too few rows to test the model's direction for {share} wrong labels."
        return Statement("Guarantee", "mixed", text)
    text = (
        f"The features look normal, and the model's direction passes the test for {share} wrong "
        "labels. "
    )
    if findings.epsilon_source == UNSTATED:
        text += f"That is {UNSTATED}, so a pass is expected. Give the noise rate to test it."
        return Statement("Guarantee", "mixed", text)
    if findings.evaluation.error > EXCESSIVE_ERROR * certificate.epsilon:
        text += (
            "Yet its error is far higher: its sign or threshold is off, or no halfspace is that "
            "good and the test says nothing."
        )
        return Statement("Guarantee", "bad", text)
    return Statement("Guarantee", "good", text + "The test does not cover its sign or threshold.")
