"""The README's summary of the results."""

from contextlib import suppress

from bench.harness import Record
from bench.tables.accuracy import over_logistic, real_label_ratio
from bench.tables.markdown import NotRunError, Results, having, percent, required, table


def headline(results: Results) -> str:
    lines = []
    for gain in (_true_error, _real_labels, _robustness, _speed, _size):
        with suppress(NotRunError):
            lines.append(f"- {gain(results)}")
    return "\n".join(lines)


def review_news(results: Results) -> str:
    news = _news(results)
    rows = [[r["reviewed"], percent(r["error"]), percent(r["overwriting"])] for r in news]
    header = ["Rows reviewed", "`--reviewed`", "Overwriting them, with logistic regression"]
    return table(header, [[0, percent(news[0]["unreviewed"]), None], *rows])


def _news(results: Results) -> list[Record]:
    return having(results("review"), data="noisyag_news, embeddings, `noisy`", suspects=0.5)


def _true_error(results: Results) -> str:
    (news,) = having(_news(results), reviewed=500)
    (held,) = having(results("review"), "interval_draws")
    return (
        f"**A short review goes far.** Checking 500 of 10,000 crowd labels cuts the true error "
        f"from {percent(news['unreviewed'])} to {percent(news['error'])}. 300 checked rows also "
        f"measure that error: its interval held in {held['true_interval_holds']:.0%} of trials."
    )


def _real_labels(results: Results) -> str:
    return (
        f"**Without a review,** its error on real wrong labels is {real_label_ratio(results):.2f} "
        f"× that of logistic regression with the best ridge in hindsight."
    )


def _robustness(results: Results) -> str:
    def far(learner: str) -> float:
        (record,) = having(results("synthetic"), learner=learner, adversary="far")
        return record["error_over_planted"]

    records = results("real")
    ours, sigmoid = (over_logistic(records, name) for name in ("streamhs", "sigmoid loss"))
    pulled = over_logistic(having(records, noise="pull"), "streamhs", "original_label_error")
    return (
        f"**Robustness.** With 5% of labels flipped far from the boundary, its error is "
        f"{far('streamhs'):.2f} × the true model's, and logistic regression's {far('logistic'):.1f}"
        f" ×. On six public sets, with test labels flipped alike, it has {ours:.2f} of logistic "
        f"regression's error and a sigmoid loss has {sigmoid:.2f}; under the `pull` attack, judged "
        f"on the original labels, it has {pulled:.2f}."
    )


def _speed(results: Results) -> str:
    large = required([r for r in results("fits") if r["gib"] > 1 and r["features"] == 64])
    ours, sgd, mapped = (
        having(large, noise="far", fitter=name)[0]
        for name in ("streamhs", "SGDClassifier, one epoch", "SGDClassifier, on mapped files")
    )
    return (
        f"**Speed.** It fits {ours['gib']:.0f} GiB of cached rows in {ours['seconds']:.1f} s. One "
        f"epoch of `SGDClassifier` takes {sgd['times_ours']:.1f} × as long through zarr, and "
        f"{mapped['times_ours']:.1f} × on the mapped files."
    )


def _size(results: Results) -> str:
    (r,) = required(results("beyond_ram"))
    return (
        f"**Size.** It fits {r['gib']:.0f} GiB from a cold disk in {r['passes']:.1f} passes and "
        f"{r['peak_above_idle_mb']:.0f} MB above idle, in {r['ratio']:.1f} × the time of one read."
    )


TABLES = headline, review_news
