"""Tables of finding wrong labels, and of learning the true ones."""

from statistics import fmean

from bench.harness import Record
from bench.tables.markdown import Results, columns, grouped, having, table


def review(results: Results) -> str:
    rows = (
        [r["data"].split(", `")[0].removesuffix(", embeddings"), r["reviewed"]]
        + [f"{r['suspects']:.0%}"]
        + [f"{r[field]:.1%}" for field in ("error", "overwriting", "alone")]
        + [f"{r['standard_errors_above_overwriting']:+.1f}"]
        for r in having(results("review"), "data")
    )
    return table(["Set", "Reviewed", "Suspects", "streamhs", "Overwriting", "Alone", "z"], rows)


def review_intervals(results: Results) -> str:
    (r,) = having(results("review"), "interval_draws")
    return (
        f"In {r['interval_draws']} draws of 3,000 news items, with 150 suspects and 150 spot "
        f"checks, `true_interval` held the true error in {r['true_interval_holds']:.0%}, and "
        f"`wrong_labels_interval` held in {r['wrong_labels_interval_holds']:.0%}."
    )


def votes(results: Results) -> str:
    errors = {"streamhs": "streamhs", "majority": "Majority", "dawid_skene": "Dawid-Skene"}
    errors |= {"crowdlab": "CROWDLAB", "gold": "Reference labels"}
    records = (r | {"z": f"{r['standard_errors_above_best']:+.1f}"} for r in results("votes"))
    titles = {"data": "Set", **errors, "z": "z", "rank_correlation": "Rank correlation"}
    return columns(records, titles, errors)


def audit(results: Results) -> str:
    records, groups = results("audit"), {}
    for r in having(records, part="real_mistakes"):
        groups.setdefault(r["data"].split(",")[0], []).append(r)
    groups["**All real wrong labels**"] = having(records, part="real_mistakes")
    for (noise,), own in grouped(having(records, part="flipped_tables"), "noise").items():
        groups[f"Five tables, `{noise}`"] = own
    groups["Normal rows, four adversaries"] = having(records, part="planted_flips")
    titles = {"streamhs": "streamhs", "cleanlab": "cleanlab", "cleanlab_best": "With hindsight"}
    titles |= {"cleanlab_boosted": "With boosting"}
    rows = (
        [name, *(f"{fmean(r[k] for r in own):.3f}" if k in own[0] else None for k in titles)]
        for name, own in groups.items()
    )
    return table(["Data", *titles.values()], rows)


def audit_counts(results: Results) -> str:
    def row(name: str, own: list[Record]) -> list[object]:
        ratios = [r["expected_flips"] / r["wrong"] for r in own]
        held = sum(r["range"][0] <= r["wrong"] <= r["range"][1] for r in own)
        gap = f"{max(r['largest_gap'] for r in own):.2f}"
        return [name, f"{min(ratios):.2f} to {max(ratios):.2f}", f"{held} of {len(own)}", gap]

    records = results("audit")
    groups = {"Five tables": having(records, part="flipped_tables", noise="random")}
    for r in having(records, part="flipped_text"):
        groups.setdefault(r["data"].split(",")[0], []).append(r)
    groups["Real wrong labels"] = having(records, part="real_mistakes")
    header = ["Data", "`expected_flips` / flips", "`wrong_label_range` holds", "Gap"]
    (raw,) = having(records, part="raw_text")
    return (
        f"{table(header, (row(*group) for group in groups.items()))}\n\nFrom its raw text, which "
        f"the model memorises, noisyag_news has {raw['listed']:,} rows listed without `--top`, "
        f"with {raw['wrong_among_them']:,} of its {raw['wrong']:,} wrong labels."
    )


def audit_clean(results: Results) -> str:
    records = results("audit")
    groups = {r["data"]: [r] for r in having(records, part="clean_tables")}
    groups["Rare classes"] = having(records, part="rare_classes")
    fields = "rows", "likely_flips", "cleanlab"
    rows = ([name, *(max(r[k] for r in own) for k in fields)] for name, own in groups.items())
    return table(["Data", "Rows", "Flip probability > ½", "cleanlab's issues"], rows)


TABLES = review, review_intervals, votes, audit, audit_counts, audit_clean
