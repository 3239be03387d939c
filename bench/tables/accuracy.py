"""Tables of the models' errors."""

from statistics import fmean, geometric_mean

from bench.harness import Record
from bench.tables.markdown import Results, columns, grouped, having, percent, required, table


def real_label_cases(results: Results) -> list[Record]:
    """A text set appears as embeddings and as raw text. Its TF-IDF would only repeat the latter."""
    cases = [r for r in required(results("real_labels")) if ", words" not in r["set"]]
    for r in required(results("encoded")):
        logistic = min(r.get(terms, 1) for terms in ("one-hot", "words", "words and pairs"))
        case = {"set": f"{r['set']}, raw, `{r['labels']}`", "noisy": r["labels"] != "gold"}
        errors = {"error": r["streamhs"], "logistic_error": logistic}
        cases.append(case | errors | {"fasttext_error": r.get("fastText")})
    return sorted(cases, key=lambda r: (not r["noisy"], r["set"].lower()))


def real_label_ratio(results: Results) -> float:
    noisy = having(real_label_cases(results), noisy=True)
    return geometric_mean(r["error"] / r["logistic_error"] for r in noisy)


def real_labels(results: Results) -> str:
    titles = {"set": "Set, features, labels", "error": "streamhs", "logistic_error": "Logistic"}
    return columns(real_label_cases(results), titles | {"fasttext_error": "fastText"})


def over_logistic(records: list[Record], learner: str, field: str = "error") -> float:
    cases = grouped(having(records, field), "set", "noise").values()
    errors = ({r["learner"]: r[field] for r in case} for case in cases)
    return geometric_mean(case[learner] / case["logistic"] for case in errors if learner in case)


def real(results: Results) -> str:
    records, rows = results("real"), []
    noises = grouped(records, "noise")
    for (learner,), own in grouped(records, "learner").items():
        if learner != "logistic":
            ratios = [over_logistic(group, learner) for group in (*noises.values(), records)]
            ratios.append(over_logistic(noises["pull",], learner, "original_label_error"))
            rows.append([learner, len(grouped(own, "set")), *(f"{r:.2f}" for r in ratios)])
    header = ["Learner", "Sets", *(f"`{noise}`" for (noise,) in noises), "All"]
    return table([*header, "`pull`, original labels"], rows)


def synthetic(results: Results) -> str:
    records = results("synthetic")
    lines = {name: own for (name,), own in grouped(records, "learner").items()}
    for name, solver in (("streamhs", "auto"), ("OPGD", "opgd")):
        lines[f"{name}, worst of grid"] = having(records, solver=solver)
    adversaries = [adversary for (adversary,) in grouped(records, "adversary")]

    def worst(own: list[Record], adversary: str) -> str:
        return f"{max(r['error_over_planted'] for r in having(own, adversary=adversary)):.2f}"

    rows = ([name, *(worst(own, a) for a in adversaries)] for name, own in lines.items())
    return table(["Learner", *(f"`{adversary}`" for adversary in adversaries)], rows)


def trust(results: Results) -> str:
    titles = {"case": "Data", "measure": "Measure", "streamhs": "streamhs", "logistic": "Logistic"}
    return columns(having(results("trust"), "measure"), titles)


def gate(results: Results) -> str:
    titles = {"set": "Set", "passes": "Passes", "error": "streamhs", "logistic_error": "Logistic"}
    return columns(results("gate"), titles)


def thousand_classes(results: Results) -> str:
    titles = {"classes": "K", "features": "d", "rows": "Rows", "memory_mb": "`memory`, MB"}
    titles |= {"peak_above_idle_mb": "Peak MB", "passes": "Passes", "error": "streamhs"}
    titles |= {"minibatch_error": "Minibatch", "softmax_error": "Converged"}
    return columns(results("thousand_classes"), titles | {"least_error": "Planted"})


def intervals(results: Results) -> str:
    related = [r | {"case": f"{r['case']}, {r['size']}"} for r in results("splits")]
    titles = {"case": "Data", "fits": "Fits", "reported": "Reported", "true": "True"}
    titles |= {"covered": "Held", "covered_singly": "If hidden"}
    return columns(having(results("trust"), "covered") + related, titles, ("reported", "true"))


def boundaries(results: Results) -> str:
    records, rows = having(results("boundaries"), part="tables"), []
    names = "flat", "additive", "curved", "lightgbm"
    for clean, flipped in zip(records[::2], records[1::2], strict=False):
        errors = [flipped[key] for key in names] + [clean[key] for key in names[2:]]
        rows.append([clean["set"], *map(percent, errors)])

    def means(own: list[Record], keys: tuple[str, ...]) -> list[str]:
        return [f"{geometric_mean(r[key] / r['lightgbm'] for r in own):.2f}" for key in keys]

    clean, flipped = grouped(records, "flips").values()
    rows.append(["Geometric mean ratio", *means(flipped, names), *means(clean, names[2:])])
    header = ["10% flipped", "`flat`", "`additive`", "`curved`", "LightGBM"]
    return table([*header, "`curved`, clean", "LightGBM, clean"], rows)


def boundaries_more(results: Results) -> str:
    records = results("boundaries")
    audits, planted = having(records, "cleanlab"), having(records, part="planted")
    flat, curved, rival = (
        fmean(r[key] for r in audits) for key in ("flat_audit", "curved_audit", "cleanlab")
    )
    own_splits = ", ".join(
        f"{r['set']} has {percent(r['error'])} with `{option}`"
        for r in having(records, part="own_splits")
        for option in {r["encode"], r["boundary"]} & {"subwords", "additive", "curved"}
    )
    means = [percent(fmean(r[key] for r in planted)) for key in ("flat", "curved", "lightgbm")]
    return (
        f"- The audit's mean average precision for those flips is {flat:.3f} from a flat model and "
        f"{curved:.3f} from a curved one. cleanlab's best from boosted trees is {rival:.3f}.\n"
        f"- On their own test splits, {own_splits}. [Flat errors](#real-wrong-labels) are above.\n"
        f"- On 50,000 rows of 16 normal features with a flat boundary, the mean error over "
        f"{len(planted)} adversaries is {means[0]} flat, {means[1]} curved and {means[2]} for "
        f"LightGBM. Curved is at worst {max(r['curved'] / r['flat'] for r in planted):.2f} × flat."
    )


def updating(results: Results) -> str:
    streams, sets = (having(results("updating"), field) for field in ("stream", "set"))
    ratios = {
        name: [r[f"{name}_error"] / r["fit_error"] for r in sets]
        for name in ("partial_fit", "warm_start")
    }
    stream, warm = (f"{geometric_mean(r):.2f} (at worst {max(r):.2f})" for r in ratios.values())
    titles = {"stream": "Stream", "error": "`partial_fit`", "sgd_error": "`SGDClassifier`"}
    return (
        f"{columns(streams, titles)}\n\nOn {len(sets)} public cases, the error over that of one "
        f"`fit` is {stream} for `partial_fit` in 20 shuffled batches, and {warm} for a warm start "
        f"after a tenth more rows. These are geometric means."
    )


def shipping(results: Results) -> str:
    records = results("shipping")
    light, onnx, effects = (having(records, f"{key}_gap") for key in ("light", "onnx", "effect"))
    gap = max(r.get(key, 0) for r in light for key in ("light_gap", "onnx_gap"))
    sound, changes = having(records, "sound"), having(records, "change")
    batches, alarms, warned = (sum(r[k] for r in sound) for k in ("batches", "alarms", "warnings"))
    rows = ([r["change"], r["named"] or None, "yes" if r["warned"] else "no"] for r in changes)
    return (
        f"- The light scorer ({len(light)} models) and ONNX Runtime ({len(onnx)}) are within "
        f"{gap:.1g} of `predict_proba`, with {sum(r['other_labels'] for r in light)} other labels."
        f"\n- The effects of {len(effects)} flat models are within "
        f"{max(r['effect_gap'] for r in effects):.1g} of their formula.\n"
        f"- In {batches} sound batches of 100 to {max(r['most_rows'] for r in sound):,} rows, "
        f"`drift` raises {alarms} alarms and `predict` gives {warned} warnings.\n\n"
        f"{table(['Change', '`drift` names', '`predict` warns'], rows)}"
    )


TABLES = (
    *(real_labels, real, synthetic, trust, gate, thousand_classes, intervals),
    *(boundaries, boundaries_more, updating, shipping),
)
