"""The findings in plain words."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from streamhs.diagnostics.evaluation import ClassResult
from streamhs.diagnostics.records import percentage
from streamhs.diagnostics.report.findings import UNSTATED, Errors, Findings
from streamhs.diagnostics.theory.certificate import EXCESSIVE_ERROR
from streamhs.support.wording import counted, listing, quoted

Tone = Literal["good", "mixed", "bad"]

# A class that loses this share of its rows to one other may not be distinct from it.
OFTEN_CONFUSED = 0.2
# A class is rare with less than this part of an even share of the rows, and is then mostly missed
# with a recall below the second number.
RARE_PART, POOR_RECALL = 0.5, 0.5
# Fewer rows than this say too little about a class's recall.
FEWEST_ROWS = 10
UNSEEN = (
    "Systematic mistakes come on top: a model learns and repeats them, so they are invisible "
    "without a review."
)


@dataclass(frozen=True)
class Statement:
    topic: str
    tone: Tone
    text: str


def verdict(findings: Findings) -> list[Statement]:
    error = _with_recall(_with_true_error(_on_error(findings), findings), findings)
    return [error, _on_labels(findings), _on_guarantee(findings)]


def key_figures(findings: Findings) -> dict[str, dict[str, str]]:
    """For the first two topics of the verdict, the numbers to see at a glance."""
    held = findings.held_out_errors if findings.looks_like_training else None
    errors, audit, checks = held or findings.errors, findings.audit, findings.spot_checks or {}
    rare = _worst_rare_class(findings)
    shares = {
        "Error on true labels": checks.get("true_error"),
        "Held-out error" if held else "Error": errors.model,
        "Logistic regression": None if findings.model.feature_map else errors.logistic,
        "Majority class": errors.majority,
        "Recall, rare class": rare.recall if rare else None,
    }
    labels = {"May be wrong, systematic mistakes aside": audit.wrong_labels_in_words}
    if (wrong := checks.get("wrong_labels")) is not None:
        labels = {"Wrong, by spot checks": percentage(wrong)}
    labels |= {kind.capitalize(): f"{count:,}" for kind, count in audit.contradicted_kinds.items()}
    return {
        "Error": {name: percentage(share) for name, share in shares.items() if share is not None},
        "Labels": labels,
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
    if (rare := _worst_rare_class(findings)) and (rare.recall or 0) < POOR_RECALL:
        lower = "predict with another --threshold, or " * (len(findings.model.classes) == 2)
        steps.append(
            f"To find more of {quoted(rare.label)}, {lower}fit with --class-weight balanced."
        )
    if review := findings.audit.review:
        steps.append(review.advice)
    elif findings.audit.wrong_label_range[1] != 0 and "mistakes" not in findings.model.training:
        steps.append(
            "Review the top suspects and some random rows: write them to a CSV file with streamhs "
            "audit --top 250 --spot-checks 250, fill in its corrected column, and fit again with "
            "--reviewed."
        )
    if poor := [a["annotator"] for a in findings.annotators if a["is_no_better_than_chance"]]:
        steps.append(f"Look into {listing(map(quoted, poor), 3)}, who did no better than chance.")
    if kinds["clustered"] and not findings.audit.review:
        steps.append(
            "Look at a few clustered suspects. If their labels are right, the true boundary is not "
            "flat, and better features will help more than new labels."
        )
    is_confused = len(findings.model.classes) > 2 and pairs and pairs[0].share >= OFTEN_CONFUSED
    if is_confused and not findings.overrules_labels:
        steps.append(
            f"Check how {quoted(pairs[0].label)} is told from {quoted(pairs[0].predicted)}: "
            f"{percentage(pairs[0].share)} of its rows are taken for that class."
        )
    if findings.looks_like_training and not findings.validation:
        steps.append("Evaluate the model on rows that it was not fitted to.")
    if not steps and findings.audit.contradicted:
        steps.append("To learn whether another round would pay, add --reviewed with the sheets.")
    return steps or ["Nothing here calls for a change."]


def _on_error(findings: Findings) -> Statement:
    errors, held = findings.errors, findings.held_out_errors
    text = f"The model disagrees with {percentage(errors.model)} of these labels"
    if findings.audit.held_out_folds:
        text = (
            "The model may have memorised these rows, so this page judges each by a model like it "
            f"that did not see it. Those disagree with {percentage(errors.model)} of the labels"
        )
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
        if not findings.audit.held_out_folds:
            text += ", which look like its training rows"
        basis = ", against true labels as it inferred them" * findings.is_of_inferred_labels
        text += f". On rows held out in the fit, its error was {percentage(held.model)}{basis}."
        return Statement("Error", tone, f"{text} {words}")

    tone, words = _compared(errors, commonest, baseline)
    text += f". {words}"
    if errors.logistic is None and held and held.logistic is not None:
        text += (
            f" On rows held out in the fit, it erred on {percentage(held.model)} and logistic "
            f"regression on {percentage(held.logistic)}."
        )
    if findings.looks_like_training and not findings.audit.held_out_folds:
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


def _with_true_error(error: Statement, findings: Findings) -> Statement:
    if (checks := findings.spot_checks or {}).get("true_error") is None:
        return error
    found = _with_interval(checks["true_error"], checks["true_interval"])
    return replace(
        error, text=f"By the spot checks, it errs on {found} of true labels. {error.text}"
    )


def _with_recall(error: Statement, findings: Findings) -> Statement:
    """A low error can hide that a rare class is mostly missed."""
    if (rare := _worst_rare_class(findings)) is None or (recall := rare.recall) is None:
        return error
    share = rare.rows / sum(result.rows for result in findings.evaluation.per_class)
    text = (
        f"{error.text} Its recall is {percentage(recall)} for {quoted(rare.label)}, which has only "
        f"{percentage(share)} of the rows."
    )
    is_spoiled = error.tone == "good" and recall < POOR_RECALL
    return Statement(error.topic, "mixed" if is_spoiled else error.tone, text)


def _worst_rare_class(findings: Findings) -> ClassResult | None:
    if findings.overrules_labels:
        return None
    present = [result for result in findings.evaluation.per_class if result.rows]
    even = sum(result.rows for result in present) / len(present)
    per_row = even * len(present) / findings.evaluation.rows  # Rows count by their weights.
    rare = [result for result in present if FEWEST_ROWS * per_row <= result.rows < RARE_PART * even]
    return min(rare, key=lambda result: result.recall or 0, default=None)


def _on_labels(findings: Findings) -> Statement:
    audit, kinds = findings.audit, findings.audit.contradicted_kinds
    low, high = audit.wrong_label_range
    if (checks := findings.spot_checks or {}).get("wrong_labels") is not None:
        found = _with_interval(checks["wrong_labels"], checks["wrong_labels_interval"])
        text = f"By the spot checks, {found} of the labels were wrong as given."
        if audit.review:
            text += f" The review has mended {audit.review.changed:,} of them."
        return Statement("Labels", "mixed", f"{text} {audit.contradicted:,} are suspects now.")
    if high is None:
        text = (
            "The model fits these labels so well that it may have memorised the wrong ones, so "
            f"their number is {audit.wrong_labels_in_words}."
        )
        return Statement("Labels", "bad", text)
    if not audit.contradicted:
        return Statement("Labels", "good", f"The model contradicts none of the labels. {UNSEEN}")
    if sum(result.precision is not None for result in findings.evaluation.per_class) == 1:
        text = "The model predicts one class for every row, so it cannot single out wrong labels."
        return Statement("Labels", "bad", text)
    text = f"{counted(audit.contradicted, 'label is', 'labels are')} contradicted."
    if low:
        text += (
            f" At least about {low:,} ({percentage(low / audit.rows_read)} of the rows) look wrong."
        )
    if kinds["clustered"]:
        text += f" About {kinds['clustered']:,} lie in clusters, and may be right or wrong."
    if unsure := kinds["borderline"]:
        some = "these" if unsure == audit.contradicted else f"about {unsure:,}"
        text += f" For {some}, wrong labels and overlapping classes cannot be told apart."
    return Statement("Labels", "mixed", f"{text} {UNSEEN}")


def _with_interval(share: float, interval: Sequence[float]) -> str:
    return f"{percentage(share)} (95% interval: {' to '.join(map(percentage, interval))})"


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
