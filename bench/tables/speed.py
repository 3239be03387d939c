"""Tables of time and memory."""

from bench.cluster.tables import SHAPES, measures
from bench.harness import Record
from bench.tables.markdown import Results, columns, grouped, having, percent, required, table

_RACE = {"fitter": "Fitter", "seconds": "Seconds", "times_ours": "× streamhs"}
_RACE |= {"passes": "Passes", "error": "Error"}


def fits(results: Results) -> str:
    rows, cases = [], grouped(results("fits"), "gib", "features", "dtype", "noise")
    for (gib, d, dtype, noise), records in cases.items():
        size = f"{gib:.3g} GiB" if gib > 0.01 else "20,000 rows in memory"
        rows.append([f"**{size}, d = {d}, {dtype}, `{noise}`**", *[""] * 4])
        rows += [
            [r["fitter"], r["seconds"], r["times_ours"], r["passes"], percent(r["error"])]
            for r in records
        ]
    return table(list(_RACE.values()), rows)


def classes(results: Results) -> str:
    records = required(results("classes"))
    least = {"fitter": "The planted model", "error": records[0]["least_error"]}
    return columns([*records, least], _RACE)


def sparse(results: Results) -> str:
    return columns(results("sparse"), _RACE)


def threads(results: Results) -> str:
    return columns(results("threads"), {"case": "Store", "speed_up": "Times faster"})


def reading(results: Results) -> str:
    records = results("throughput") + results("layouts") + results("sparse_pass")
    titles = {"case": "Work", "gb_per_s": "GB/s", "against": "Against"}
    return columns(records, titles | {"speed_up": "Of its speed", "lowest_speed_up": "Worst turn"})


def memory(results: Results) -> str:
    cold = [
        r | {"work": "`fit`", "data": f"{r['gib']:.0f} GiB, d = 64, cold", "memory": "1GB"}
        for r in results("beyond_ram")
    ]
    records = results("memory") + cold + results("ten_million") + results("curved")[:1]
    titles = {"work": "Command", "data": "Data", "memory": "`--memory`"}
    titles |= {"peak_above_idle_mb": "Peak MB", "passes": "Passes", "seconds": "Seconds"}
    return columns(records, titles)


def curved(results: Results) -> str:
    (trees,), ours = having(results("curved"), "was_stopped"), results("curved")[0]
    end = "when stopped at" if trees["was_stopped"] else "after"
    return (
        f"The curved fit's error is {percent(ours['error'])}. LightGBM, untuned and with all rows "
        f"in memory, has {percent(trees['error'])} {end} {trees['seconds']:.0f} s."
    )


def ingest(results: Results) -> str:
    (r,) = required(results("ingest"))
    return (
        f"{r['gb']:.2g} GB take {r['seconds']:.1f} s and {r['peak_above_idle_mb']:.0f} MB above "
        f"idle. That is {1 / r['speed_up']:.1f} × Arrow's time, both on {r['threads']} threads."
    )


def serving(results: Results) -> str:
    def row(r: Record) -> list[object]:
        ratio = 1 / r["speed_up"] if "speed_up" in r else None
        return [r["case"], 1000 * r["seconds"], r.get("against"), ratio]

    records = results("serving") + results("startup")
    return table(["Work", "ms", "Against", "× its time"], map(row, records))


def cluster(results: Results) -> str:
    return table(["", *map(str.capitalize, SHAPES)], measures(results))


TABLES = fits, classes, sparse, threads, reading, memory, curved, ingest, serving, cluster
