"""The tables of the docs, each made from one benchmark's records."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean, geometric_mean

from bench.cluster.tables import SHAPES, measures
from bench.harness import Record

Results = Callable[[str], list[Record]]


def markdown(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(_cell, line)) + " |" for line in lines)


def grouped(records: Iterable[Record], *keys: str) -> dict[tuple, list[Record]]:
    groups = defaultdict(list)
    for record in records:
        if all(key in record for key in keys):
            groups[tuple(record[key] for key in keys)].append(record)
    return groups


def headline(results: Results) -> str:
    fits = {r["fitter"]: r for r in results("fits") if _is_main_case(r)}
    ours, beyond = fits.pop("streamhs"), results("beyond_ram")[0]
    shown = ("SGDClassifier, one epoch", "LogisticRegression, in memory", "dask-ml lbfgs")
    rows = [(r["fitter"], _time(r), _error(r)) for r in (ours, *map(fits.get, shown))]
    flipped = f"{ours['planted_error']:.0%} of labels flipped far from the boundary"
    title = f"{ours['gib']:.0f} GiB cached, 64 features, {flipped}"
    planted = _real_ratio(results("real"), "streamhs")
    human = geometric_mean(r["ratio"] for r in results("real_labels") if r["noisy"])
    audits = grouped(results("audit"), "part")["real_mistakes",]
    found, rival = (fmean(r[name] for r in audits) for name in ("streamhs", "cleanlab"))
    return (
        f"{markdown([title, 'Seconds', 'Error on such labels'], rows)}\n\n"
        f"- **Real wrong labels.** Trained on what crowds or rules gave, and tested on reference "
        f"labels, its error is {human:.3f} of tuned logistic regression's: a small gain.\n"
        f"- **Planted wrong labels.** On six public sets, with test labels corrupted in the same "
        f"way, its error is {planted:.2f} of logistic regression's. Both are geometric means.\n"
        f"- **Finding real wrong labels.** Its average precision is {found:.2f}, and cleanlab's "
        f"{rival:.2f}. The ranking was designed with these sets in view.\n"
        f"- **Size.** It fits {beyond['gib']:.0f} GiB from a cold disk in {beyond['passes']:.1f} "
        f"passes and {beyond['peak_above_idle_mb']:.0f} MB, in {beyond['ratio']:.1f} × one read."
    )


def throughput(results: Results) -> str:
    def row(r: Record) -> list[object]:
        case = r["case"] + ", 1 thread" * (r.get("threads") == 1)
        rows = r.get("rows_per_s") and r["rows_per_s"] / 1e6
        speeds = [rows, r["gb_per_s"], r["against"], r["against_gb_per_s"], r["ratio"]]
        return [case, r["features"], r["dtype"], r["gib"], *speeds, r.get("widest_band_ratio")]

    header = ["Case", "d", "dtype", "GiB", "M rows/s", "GB/s", "Against", "Its GB/s", "Ratio"]
    return markdown([*header, "Ratio, widest band"], map(row, results("throughput")))


def fits(results: Results) -> str:
    rows = []
    for (gib, d, dtype, noise), records in grouped(
        results("fits"), "gib", "features", "dtype", "noise"
    ).items():
        size = f"{gib:.3g} GiB" if gib > 0.01 else "20,000 rows in memory"
        rows.append([f"**{size}, d = {d}, {dtype}, `{noise}`**", *[""] * 6])
        for r in records:
            ratio = r.get("seconds", r.get("cap")) / records[0]["seconds"]
            times = f"{'' if 'seconds' in r else '> '}{ratio:.3g}" if "failure" not in r else None
            more = [r.get("passes"), r.get("peak_mb"), _error(r), r.get("preparing_seconds")]
            rows.append([r["fitter"], _time(r), times, *more])
    header = ["Fitter", "Seconds", "× streamhs", "Passes", "Peak MB", "Error", "Preparing, s"]
    return markdown(header, rows)


def synthetic(results: Results) -> str:
    rows = []
    for (adversary,), records in grouped(results("synthetic"), "adversary").items():

        def worst(solver: str, field: str, records: list[Record] = records) -> str:
            return f"{max(r[field] for r in records if r.get('solver') == solver):.3f}"

        distance = worst("auto", "disagreement_over_epsilon")
        is_recoverable = adversary not in ("band", "wedge")
        errors = worst("opgd", "error_over_epsilon"), worst("auto", "error_over_planted")
        rows.append([f"`{adversary}`", *errors, distance if is_recoverable else None])
    header = ["opgd: error / ε", "auto: error / planted", "auto: disagreement / ε"]
    return markdown(["Adversary", *header], rows)


def synthetic_rivals(results: Results) -> str:
    by_learner = grouped(results("synthetic"), "learner")
    header = [f"`{r['adversary']}`" for r in by_learner["streamhs",]]
    rows = (
        [name, *(f"{r['error_over_planted']:.2f}" for r in rs)]
        for (name,), rs in by_learner.items()
    )
    return markdown(["Learner", *header], rows)


def real(results: Results) -> str:
    records = results("real")
    learners = [name for (name,) in grouped(records, "learner")]
    rows = []
    for (name, noise), group in grouped(records, "set", "noise").items():
        errors = {r["learner"]: r["error"] for r in group}
        best = min(errors.values())
        cells = {k: f"**{e:.2%}**" if e == best else f"{e:.2%}" for k, e in errors.items()}
        rows.append([name, noise, *map(cells.get, learners)])
    return markdown(["Set", "Noise", *learners], rows)


def real_means(results: Results) -> str:
    records = results("real")
    noises = grouped(records, "noise")
    rows = []
    for (learner,), own in grouped(records, "learner").items():
        if learner != "logistic":
            ratios = [_real_ratio(group, learner) for group in (*noises.values(), records)]
            original = _real_ratio(noises["pull",], learner, "original_label_error")
            cells = (f"{ratio:.2f}" for ratio in (*ratios, original))
            rows.append([learner, len(grouped(own, "set")), *cells])
    own_labels = grouped(records, "learner", "noise")["streamhs", "none"]
    worst = max(r["standard_errors_above_logistic"] for r in own_labels)
    header = ["Learner", "Sets", *(noise for (noise,) in noises), "all", "pull, original labels"]
    return (
        f"{markdown(header, rows)}\n\nWith each set's own labels, streamhs's error less logistic "
        f"regression's is at most {worst:+.1f} standard errors."
    )


def audit_real(results: Results) -> str:
    records = grouped(results("audit"), "part")["real_mistakes",]
    groups = {r["data"]: [r] for r in records}
    for kind in ("embeddings", "words"):
        groups[f"**mean, {kind}**"] = [r for r in records if kind in r["data"]]
    return _rankings(groups | {"**mean**": records})


def audit_planted(results: Results) -> str:
    parts = grouped(results("audit"), "part")
    kinds = {"tables": parts["flipped_tables",], "normal": parts["planted_flips",]}
    groups = {
        f"{kind}, `{noise}`": rs
        for kind, records in kinds.items()
        for (noise,), rs in grouped(records, "noise").items()
    }
    return _rankings(groups, cleanlab_boosted="cleanlab, boosting")


def audit_counts(results: Results) -> str:
    parts = grouped(results("audit"), "part")
    tables = [r for r in parts["flipped_tables",] if r["noise"] == "random"]
    rows = (
        [
            r["data"],
            f"{r['wrong']:,}",
            f"{r['expected_flips'] / r['wrong']:.2f}",
            "{:,} to {:,}".format(*r["range"]),
            f"{r['largest_gap']:.2f}",
        ]
        for r in (*tables, *parts["flipped_text",])
    )
    header = ["Data", "Flips", "`expected_flips` over that", "`wrong_label_range`", "Largest gap"]
    (raw,) = parts["raw_text",]
    return (
        f"{markdown(header, rows)}\n\nFrom its raw text, which the model memorises, noisyag_news "
        f"has {raw['listed']:,} rows listed without `--top`, with {raw['wrong_among_them']:,} of "
        f"its {raw['wrong']:,} wrong labels."
    )


def audit_clean(results: Results) -> str:
    parts = grouped(results("audit"), "part")
    groups = {r["data"]: [r] for r in parts["clean_tables",]}
    for (share, distance), rs in grouped(parts["rare_classes",], "share", "distance").items():
        groups[f"A class of {share:.1%}, {distance:g} σ away"] = rs
    columns = {"rows": "Rows", "rarer_class": "Rarer class", "contradicted": "Contradicted"}
    columns |= {"isolated": "`isolated`", "expected_flips": "`expected_flips`"}
    columns |= {"likely_flips": "Flip probability > ½", "cleanlab": "cleanlab's issues"}
    rows = (
        [name, *(f"{max(r[field] for r in rs):,.0f}" for field in columns)]
        for name, rs in groups.items()
    )
    return markdown(["Data", *columns.values()], rows)


def review(results: Results) -> str:
    errors = {"error": "streamhs", "overwriting": "Overwriting", "alone": "Reviewed rows alone"}
    header = ["Data", "Reviewed", "Suspects", "Draws", *errors.values()]
    header.append("Standard errors above overwriting")
    rows = (
        [r["data"], f"{r['reviewed']:,}", f"{r['suspects']:.0%}", r["draws"]]
        + [f"{r[field]:.1%}" for field in errors]
        + [f"{r['standard_errors_above_overwriting']:.1f}"]
        for r in results("review")
        if "data" in r
    )
    intervals = (
        f"In {r['interval_draws']} draws of 3,000 news items, with 150 suspects and 150 spot "
        f"checks, `true_interval` held the true error in {r['true_interval_holds']:.0%}, and "
        f"`wrong_labels_interval` held in {r['wrong_labels_interval_holds']:.0%}."
        for r in results("review")
        if "interval_draws" in r
    )
    return "\n\n".join([markdown(header, rows), *intervals])


def review_news(results: Results) -> str:
    news = grouped(results("review"), "data", "suspects")["noisyag_news, embeddings, `noisy`", 0.5]
    rows = [[f"{r['reviewed']:,}", f"{r['error']:.1%}", f"{r['overwriting']:.1%}"] for r in news]
    header = ["Rows reviewed", "`--reviewed`", "Overwriting them, with logistic regression"]
    return markdown(header, [[0, f"{news[0]['unreviewed']:.1%}", None], *rows])


def votes(results: Results) -> str:
    errors = {"streamhs": "streamhs", "majority": "Majority", "dawid_skene": "Dawid-Skene"}
    errors |= {"crowdlab": "CROWDLAB", "gold": "Reference labels"}
    header = ["Data", *errors.values(), "Standard errors above the best rival", "Rank correlation"]
    rows = (
        [r["data"]]
        + [f"{r[field]:.1%}" for field in errors]
        + [f"{r['standard_errors_above_best']:.1f}", f"{r['rank_correlation']:.2f}"]
        for r in results("votes")
    )
    return markdown(header, rows)


def _rankings(groups: dict[str, list[Record]], **more: str) -> str:
    columns = {"streamhs": "streamhs", "by_margin": "`rank=margin`", "cleanlab": "cleanlab"}
    columns |= {"cleanlab_best": "cleanlab, with hindsight"} | more
    rows = (
        [name, *(f"{fmean(r[k] for r in rs):.3f}" if k in rs[0] else None for k in columns)]
        for name, rs in groups.items()
    )
    return markdown(["Data", *columns.values()], rows)


def memory(results: Results) -> str:
    records = results("scaling")
    header = [f"{gb:.2g} GB, d = {d}" for gb, d in grouped(records, "gb", "features")]

    def cell(r: Record) -> str:
        passes = f", {r['passes']:.1f} passes" if r["passes"] else ""
        return f"{max(r['peak_above_idle_mb'], 0):.0f} MB, {r['seconds']:.1f} s{passes}"

    by_command = grouped(records, "command").items()
    rows = ([f"`{name}`", rs[0]["idle_mb"], *map(cell, rs)] for (name,), rs in by_command)
    return markdown(["Command", "Idle MB", *header], rows)


def cost_model(results: Results) -> str:
    """P·B/R + S for measured fits, with R and S from other benchmarks."""
    cached = grouped(results("throughput"), "case", "features", "dtype")["cached", 64, "float32"][0]
    start, beyond = results("startup")[1]["seconds"], results("beyond_ram")[0]
    gb = beyond["gib"] * 2**30 / 1e9
    runs = [
        (r["command"], r["gb"], r["passes"], cached["gb_per_s"], r["seconds"])
        for r in results("scaling")
        if r["passes"] and r["features"] == 64 and r["command"] != "fit --solver convex"
    ] + [("fit, cold", gb, beyond["passes"], gb / beyond["cold_read_seconds"], beyond["seconds"])]
    rows = ([name, b, p, r, p * b / r + start, time] for name, b, p, r, time in runs)
    return markdown(["Run", "B, GB", "P", "R, GB/s", "Predicted, s", "Measured, s"], rows)


def encoded(results: Results) -> str:
    def row(r: Record) -> list[object]:
        keys = "streamhs", "one-hot" if "one-hot" in r else "words", "words and pairs"
        errors = (f"{r[key]:.2%}" if key in r else None for key in keys)
        return [r["set"], r["labels"], f"{r['test_rows']:,}", *errors]

    header = ["Set", "Trained on", "Test rows", "streamhs", "Logistic", "Logistic, with word pairs"]
    return markdown(header, map(row, results("encoded")))


def serving(results: Results) -> str:
    fields = "case", "us", "logistic_us", "ratio"
    rows = ([r[field] for field in fields] for r in results("serving") if "case" in r)
    return markdown(["One row of", "streamhs, µs", "scikit-learn, µs", "Ratio"], rows)


def exports(results: Results) -> str:
    names = {"light": "The light scorer", "onnx": "ONNX Runtime", "effect": "Effects"}
    rows = []
    for key, name in names.items():
        records = [r for r in results("shipping") if f"{key}_gap" in r]
        others = None if key == "effect" else sum(r["other_labels"] for r in records)
        rows.append([name, len(records), max(r[f"{key}_gap"] for r in records), others])
    return markdown(["", "Models", "Largest gap", "Other labels"], rows)


def areas(results: Results) -> str:
    def row(r: Record) -> list[object]:
        gaps = (f"{r[field]:.6f}" for field in ("auc_gap", "average_precision_gap"))
        return [f"{r['rows']:,}", f"{r['share']:.1%}", r["order"], *gaps]

    header = ["Rows", "Rare class", "Order", "ROC AUC", "Average precision"]
    return markdown(header, (row(r) for r in results("serving") if "share" in r))


def real_labels(results: Results) -> str:
    def row(r: Record) -> list[object]:
        errors = _error(r), f"{r['logistic_error']:.2%}", f"{r['ratio']:.3f}"
        return [r["set"], r["classes"], *errors, f"{r['standard_errors_above_logistic']:+.1f}"]

    records = results("real_labels")
    rows = list(map(row, records))
    mean = geometric_mean(r["ratio"] for r in records if r["noisy"])
    rows.append(["Geometric mean of the noisy sets", "", "", "", f"{mean:.3f}", ""])
    return markdown(["Set", "K", "streamhs", "Logistic", "Ratio", "Standard errors"], rows)


def serial_share(results: Results) -> str:
    def row(r: Record) -> list[object]:
        speed_ups = (r[key] for key in ("on_16_cores", "on_64_cores"))
        size = f"{r['gib']:,.0f} GiB"
        return [
            f"`{r['noise']}`",
            size,
            r["serial_seconds"],
            f"{r['serial_share']:.1%}",
            *speed_ups,
        ]

    header = ["Noise", "Store", "Serial, s", "Share", "16 cores", "64 cores"]
    return markdown(header, map(row, results("serial_share")))


def cluster(results: Results) -> str:
    return markdown(["", *map(str.capitalize, SHAPES)], measures(results))


def boundaries(results: Results) -> str:
    records, rows = grouped(results("boundaries"), "part")["tables",], []
    names = "flat", "additive", "curved", "lightgbm"
    for (name,), (clean, flipped) in grouped(records, "set").items():
        errors = [f"{flipped[key]:.2%}" for key in names] + [f"{clean[k]:.2%}" for k in names[2:]]
        rows.append([name, f"{clean['rows']:,}", *errors])
    clean, flipped = (
        [f"{geometric_mean(r[key] / r['lightgbm'] for r in own):.2f}" for key in names]
        for own in grouped(records, "flips").values()
    )
    rows.append(["Geometric mean over LightGBM's", "", *flipped, *clean[2:]])
    header = ["10% flipped", "Rows", "`flat`", "`additive`", "`curved`", "LightGBM"]
    return markdown([*header, "`curved`, clean", "LightGBM, clean"], rows)


def boundaries_audit(results: Results) -> str:
    records = [r for r in results("boundaries") if "cleanlab" in r]
    means = [
        f"{fmean(r[k] for r in records):.3f}" for k in ("flat_audit", "curved_audit", "cleanlab")
    ]
    ahead = sum(r["curved_audit"] > r["cleanlab"] for r in records)
    return (
        f"The audit's mean average precision for those flips is {means[0]} from a flat model and "
        f"{means[1]} from a curved one. cleanlab's best ranking from boosted trees has {means[2]}, "
        f"and is behind on {ahead} of the {len(records)} tables."
    )


def boundaries_splits(results: Results) -> str:
    records = grouped(results("boundaries"), "part")["own_splits",]
    rows = ([r["set"], r["encode"], r["boundary"], _error(r)] for r in records)
    return markdown(["On its own test split", "`encode`", "`boundary`", "Error"], rows)


def boundaries_planted(results: Results) -> str:
    records, keys = (
        grouped(results("boundaries"), "part")["planted",],
        ("flat", "curved", "lightgbm"),
    )
    rows = ([f"`{r['adversary']}`", *(f"{r[key]:.2%}" for key in keys)] for r in records)
    return markdown(["5% flipped by", "`flat`", "`curved`", "LightGBM"], rows)


def _plain(name: str, columns: dict[str, str]) -> Callable[[Results], str]:
    return lambda results: markdown(
        list(columns.values()),
        ([r[field] for field in columns] for r in results(name) if r.keys() >= columns.keys()),
    )


TABLES = {
    table.__name__: table
    for table in (
        headline,
        throughput,
        fits,
        synthetic,
        synthetic_rivals,
        real,
        real_means,
        real_labels,
        audit_real,
        audit_planted,
        audit_counts,
        audit_clean,
        review,
        review_news,
        votes,
        memory,
        cost_model,
        encoded,
        serving,
        areas,
        exports,
        serial_share,
        cluster,
        boundaries,
        boundaries_audit,
        boundaries_splits,
        boundaries_planted,
    )
} | {
    "classes": _plain(
        "classes",
        {"work": "Work", "seconds": "Seconds", "times_products": "× the products"}
        | {"passes": "Passes", "error": "Error", "times_least_error": "× the least"},
    ),
    "thousand_classes": _plain(
        "thousand_classes",
        {"classes": "K", "features": "d", "rows": "Rows", "passes": "Passes", "error": "Error"}
        | {"softmax_error": "Tuned softmax's", "least_error": "The least"}
        | {"memory_mb": "`memory`, MB", "peak_above_idle_mb": "Peak above idle, MB"},
    ),
    "gate": _plain(
        "gate",
        {"set": "Set", "classes": "K", "rows": "Rows", "passes": "Passes", "error": "Error"}
        | {"logistic_error": "Logistic regression's"},
    ),
    "half_life": _plain(
        "gate",
        {"classes": "K", "half_life_error": "With `half_life`", "plain_error": "Without"}
        | {"sgd_error": "`SGDClassifier`", "sgd_step": "Its best step"},
    ),
    "partial_fit": _plain(
        "partial_fit",
        {"noise": "Noise", "batches": "Batches", "learner": "Learner"}
        | {"disagreement_over_noise": "Disagreement / ε", "batch_ms": "A batch, ms"}
        | {"state_mb": "State, MB"},
    ),
    "partial_fit_real": _plain(
        "partial_fit",
        {"set": "Set", "rows": "Rows", "error": "Error", "fit_error": "`fit`'s", "ratio": "Ratio"},
    ),
    "warm_start": _plain(
        "warm_start",
        {"set": "Set", "rows": "Rows", "cold_error": "Cold error", "warm_error": "Warm error"}
        | {"cold_seconds": "Cold, s", "speed_up": "Times faster"},
    ),
    "sparse": _plain(
        "sparse",
        {"fitter": "Fitter", "settings": "Settings", "seconds": "Seconds"}
        | {"times_ours": "× streamhs", "error": "Error"},
    ),
    "sparse_pass": _plain(
        "sparse",
        {"pass_seconds": "A pass, s", "scipy_seconds": "SciPy's, s", "speed_up": "Times faster"},
    ),
    "small_chunks": _plain(
        "layouts", {"chunk_rows": "Rows in a chunk", "seconds": "Seconds", "speed": "Of our speed"}
    ),
    "zarr_default": _plain(
        "layouts",
        {"chunks": "Chunks", "passes": "Passes", "seconds": "Seconds"}
        | {"times_decoding": "× one decoding"},
    ),
    "append": _plain(
        "append",
        {"append": "Append", "seconds": "Seconds", "ingest_seconds": "Ingesting it all"}
        | {"ratio": "Ratio"},
    ),
    "release": _plain(
        "release",
        {"case": "Case", "features": "d", "ratio": "Ratio", "lowest_ratio": "Lowest"}
        | {"highest_ratio": "Highest"},
    ),
    "sparse_stores": _plain(
        "sparse_stores",
        {"rows": "Rows", "passes": "Passes", "seconds": "Seconds", "ratio": "Ratio"}
        | {"peak_above_idle_mb": "Peak above idle, MB", "error": "Error"},
    ),
    "sparse_text": _plain(
        "sparse_text",
        {"set": "Set", "terms": "Terms", "labels": "Labels", "error": "Error"}
        | {"rival_error": "Logistic's", "ratio": "Ratio"}
        | {"seconds": "Seconds", "rival_seconds": "Tuning it"},
    ),
    "one_pass": _plain(
        "one_pass",
        {"noise": "Noise", "gib": "GiB", "passes": "Passes", "seconds": "Seconds"}
        | {"times_sgd": "Times faster than SGD", "disagreement_over_epsilon": "Disagreement / ε"}
        | {"convex_disagreement_over_epsilon": "`convex`'s"},
    ),
    "one_pass_zstd": _plain("one_pass", {"noise": "Noise", "zstd_gib": "GiB", "passes": "Passes"}),
    "shifted": _plain(
        "one_pass",
        {"mb": "MB", "memory": "`memory`", "passes": "Passes", "error": "Error"}
        | {"logistic_error": "Logistic regression's"},
    ),
    "trust": _plain(
        "trust",
        {"case": "Data", "measure": "Measure", "fits": "Fits", "streamhs": "streamhs"}
        | {"logistic": "Logistic regression", "passes": "Passes"},
    ),
    "coverage": _plain(
        "trust",
        {"case": "Data", "fits": "Fits", "reported": "Mean reported error", "true": "True error"}
        | {"covered": "Share of intervals that hold it"},
    ),
    "splits": _plain(
        "splits",
        {"case": "Related rows", "size": "Size", "fits": "Fits", "reported": "Mean reported error"}
        | {"true": "True error", "width": "Interval's width", "covered": "Share that hold it"}
        | {"covered_singly": "If split singly"},
    ),
    "sound_batches": _plain(
        "shipping",
        {"sound": "Set", "batches": "Batches", "most_rows": "Rows, from 100 to"}
        | {"alarms": "`drift`'s alarms", "warnings": "`predict`'s warnings"},
    ),
    "drift": _plain(
        "shipping",
        {"change": "Change", "data": "Set", "named": "`drift` names", "warned": "`predict` warns"},
    ),
    "shipping_speed": _plain(
        "shipping_speed",
        {"work": "Work", "seconds": "Seconds", "against": "Against", "ratio": "Ratio"},
    ),
    "startup": _plain("startup", {"command": "Command", "seconds": "Seconds", "ratio": "Ratio"}),
    "ingest": _plain(
        "ingest",
        {"gb": "GB", "memory": "`--memory`", "seconds": "Seconds", "arrow_seconds": "Arrow's"}
        | {"ratio": "Ratio", "peak_above_idle_mb": "Peak above idle, MB"},
    ),
    "ingest_release": _plain(
        "ingest",
        {"input": "Input", "ratio": "Ratio", "lowest_ratio": "Lowest", "highest_ratio": "Highest"},
    ),
    "audit_scale": _plain(
        "audit_scale",
        {"rows": "Rows", "fit_seconds": "Fit, s", "seconds": "Audit, s", "ratio": "Ratio"}
        | {"peak_above_idle_mb": "Peak above idle, MB", "precision": "Share flipped"},
    ),
    "beyond_ram": _plain(
        "beyond_ram",
        {
            "gib": "GiB",
            "passes": "Passes",
            "seconds": "Seconds",
            "cold_read_seconds": "One cold read",
        }
        | {"ratio": "Ratio", "peak_above_idle_mb": "Peak above idle, MB"},
    ),
}


def _is_main_case(record: Record) -> bool:
    return record["gib"] > 1 and (record["features"], record["noise"]) == (64, "far")


def _real_ratio(records: list[Record], learner: str, field: str = "error") -> float:
    cases = (
        {r["learner"]: r[field] for r in rs} for rs in grouped(records, "set", "noise").values()
    )
    return geometric_mean(case[learner] / case["logistic"] for case in cases if learner in case)


def _time(record: Record) -> str:
    if "seconds" in record:
        return f"{record['seconds']:.3g}"
    return record.get("failure") or f"stopped at {record['cap']:g}"


def _error(record: Record) -> str | None:
    return f"{record['error']:.2%}" if "error" in record else None


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if value >= 100 else f"{value:.3g}"
    return "–" if value is None else str(value)
