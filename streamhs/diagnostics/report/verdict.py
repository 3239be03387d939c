"""The findings in plain words."""

from dataclasses import dataclass
from typing import Literal

from streamhs.diagnostics.records import percentage
from streamhs.diagnostics.report.findings import UNSTATED, Errors, Findings
from streamhs.diagnostics.theory.certificate import EXCESSIVE_ERROR
from streamhs.support.wording import counted, listing, quoted

Tone = Literal["good", "mixed", "bad"]

# A class that loses this share of its rows to one other may not be distinct from it.
OFTEN_CONFUSED = 0.2
# The estimate of all flips is stated if it is this many times the labels that stand out.
FAR_MORE = 1.25


@dataclass(frozen=True)
class Statement:
    topic: str
    tone: Tone
    text: str


def verdict(findings: Findings) -> list[Statement]:
    return [_on_error(findings), _on_labels(findings), _on_guarantee(findings)]


def key_figures(findings: Findings) -> dict[str, dict[str, str]]:
    """For the first two topics of the verdict, the numbers to see at a glance."""
    held = findings.held_out_errors if findings.looks_like_training else None
    errors, kinds = held or findings.errors, findings.audit.contradicted_kinds
    shares = {
        "Held-out error" if held else "Error": errors.model,
        "Logistic regression": None if findings.model.feature_map else errors.logistic,
        "Majority class": errors.majority,
    }
    names = {"isolated": "Look wrong", "clustered": "In clusters", "borderline": "Borderline"}
    return {
        "Error": {name: percentage(share) for name, share in shares.items() if share is not None},
        "Labels": {name: f"{kinds[kind]:,}" for kind, name in names.items()},
    }


def next_steps(findings: Findings) -> list[str]:
    """What to do about the findings, most useful first."""
    kinds, pairs = findings.audit.contradicted_kinds, findings.evaluation.confused_pairs
    if findings.row_ids:
        return [f"Fit again with --keep {findings.row_ids[0]}, which leaves it out of the model."]
    steps = []
    if findings.drift and (moved := findings.drift.drifted):
        steps.append(
            "Find out why these rows differ from the training rows in "
            f"{listing(map(quoted, moved), 3)}. Mend the data, or fit again with rows like these."
        )
    if better := findings.outlook:
        steps.append(
            f"Fit again with --boundary {better.boundary}. In a quick trial on a sample of these "
            f"rows, that lowered the held-out error from {percentage(better.flat_error)} to "
            f"{percentage(better.error)}. Until then, many suspects may be right."
        )
    if _on_error(findings).tone == "bad":
        return [
            *steps,
            "Improve the model before the labels: check the features and the options of the fit. "
            "A weak model accuses labels that are right.",
        ]
    if kinds["isolated"]:
        steps.append(
            "Review the isolated suspects: write them to a CSV file with streamhs audit, fill in "
            "its corrected column, and fit again with --corrections."
        )
    if kinds["clustered"]:
        steps.append(
            "Look at a few clustered suspects. If their labels are right, the true boundary is not "
            "flat, and better features will help more than new labels."
        )
    if len(findings.model.classes) > 2 and pairs and pairs[0].share >= OFTEN_CONFUSED:
        steps.append(
            f"Check how {quoted(pairs[0].label)} is told from {quoted(pairs[0].predicted)}: "
            f"{percentage(pairs[0].share)} of its rows are taken for that class."
        )
    if findings.looks_like_training and not findings.validation:
        steps.append("Evaluate the model on rows that it was not fitted to.")
    if not steps and kinds["borderline"]:
        steps.append("No label stands out. To lower the error, try more rows or better features.")
    return steps or ["Nothing here calls for a change."]


def _on_error(findings: Findings) -> Statement:
    errors, held = findings.errors, findings.held_out_errors
    text = f"The model disagrees with {percentage(errors.model)} of these labels"
    commonest = "commoner" if len(findings.model.classes) == 2 else "commonest"
    baseline = "logistic regression" + " on the same curves" * bool(findings.model.feature_map)
    if findings.row_ids:
        text += (
            f", but that will not hold on new rows: {quoted(findings.row_ids[0])} looks like a row "
            "id, and predicts the label probably because the rows were sorted."
        )
        return Statement("Error", "bad", text)
    if not errors.majority:
        text += ". They are all of one class, so there is no baseline to compare with."
        return Statement("Error", "mixed", text)
    if findings.looks_like_training and held:
        tone, words = _compared(held, commonest, baseline)
        text += f", which look like its training rows, and with {percentage(held.model)} of "
        return Statement("Error", tone, f"{text}those held out in the fit. {words}")

    tone, words = _compared(errors, commonest, baseline)
    text += f". {words}"
    if errors.logistic is None and held and held.logistic is not None:
        text += (
            f" On rows held out in the fit, it erred on {percentage(held.model)} and logistic "
            f"regression on {percentage(held.logistic)}."
        )
    if findings.looks_like_training:
        text += " These look like its training rows, so new rows may fare worse."
    return Statement("Error", tone, text)


def _compared(errors: Errors, commonest: str, baseline: str) -> tuple[Tone, str]:
    _, (low, high), logistic, majority = errors
    guessing = f"always predicting the {commonest} class ({percentage(majority)} wrong)."
    if high >= majority:
        relation = "worse" if low > majority else "not clearly better"
        return "bad", f"That is {relation} than {guessing}"
    if logistic is None:
        return "mixed", f"That is better than {guessing}"
    tone: Tone = "good" if high < logistic else "bad" if low > logistic else "mixed"
    relation = {"good": "better than", "bad": "worse than", "mixed": "about the same as"}[tone]
    return tone, (
        f"That is {relation} {baseline} ({percentage(logistic)}), and better than {guessing}"
    )


def _on_labels(findings: Findings) -> Statement:
    audit, kinds = findings.audit, findings.audit.contradicted_kinds
    if not audit.contradicted:
        return Statement("Labels", "good", "The model contradicts none of the labels.")
    if sum(result.precision is not None for result in findings.evaluation.per_class) == 1:
        text = "The model predicts one class for every row, so it cannot single out wrong labels."
        return Statement("Labels", "bad", text)
    text = f"The model contradicts {counted(audit.contradicted, 'label')}"
    if isolated := kinds["isolated"]:
        share = percentage(isolated / audit.rows_read)
        text += f", and about {isolated:,} ({share} of the rows) look wrong."
    else:
        text += ", but none stands out as a slip."
    if kinds["clustered"]:
        text += f" About {kinds['clustered']:,} lie in clusters, and may be right or wrong."
    if kinds["borderline"]:
        text += (
            f" For about {kinds['borderline']:,}, wrong labels and overlapping classes cannot be "
            "told apart."
        )
    if isolated and audit.has_rates and audit.expected_flips > FAR_MORE * isolated:
        text += f" With those that hide there, about {audit.expected_flips:,.0f} may be wrong."
    return Statement("Labels", "mixed", text)


def _on_guarantee(findings: Findings) -> Statement:
    if (certificate := findings.certificate) is None:
        case = "a flat boundary" if findings.model.feature_map else "two classes"
        text = f"The certificate and soft margins are for {case}. Go by the error."
        return Statement("Guarantee", "mixed", text)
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
