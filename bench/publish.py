"""Rewrites the tables and plots of the docs from the JSON in bench/results."""

import json
import re
import sys
from pathlib import Path

from bench.figures import draw
from bench.harness import Record
from bench.tables import TABLES
from bench.tables.markdown import NotRunError, grouped

ROOT = Path(__file__).parents[1]
PAGES = ROOT / "README.md", ROOT / "docs" / "benchmarks.md"
# `plan` fits constants of the source, and has no table.
UNPUBLISHED = {"plan"}


def main() -> None:
    paths = sorted((ROOT / "bench" / "results").glob("*.json"))
    runs = {p.stem: json.loads(p.read_text()) for p in paths if p.stem not in UNPUBLISHED}
    for page in PAGES:
        page.write_text(rendered(page.read_text(), runs))
    draw(runs["claims"]["records"], ROOT / "docs" / "figures")


def rendered(page: str, runs: dict[str, Record]) -> str:
    """The page, with what lies between each pair of table marks made afresh."""

    def results(name: str) -> list[Record]:
        return runs[name]["records"] if name in runs else []

    def table(match: re.Match[str]) -> str:
        try:
            text = provenance(runs) if match[1] == "machine" else TABLES[match[1]](results)
        except NotRunError:
            print(f"The table `{match[1]}` has no results.", file=sys.stderr)
            text = "Not measured."
        return f"<!-- table: {match[1]} -->\n{text}\n<!-- end -->"

    return re.sub(r"<!-- table: (\w+) -->.*?<!-- end -->", table, page, flags=re.DOTALL)


def provenance(runs: dict[str, Record]) -> str:
    """The machine of the whole fits, and every way in which a run departs from the rule."""
    usual = runs.get("fits", runs["synthetic"])["machine"]
    versions = ", ".join(f"{name} {version}" for name, version in usual["versions"].items())
    lines = ["{cpu}, {cores} cores, {memory_gib} GiB, {system}. ".format(**usual) + f"{versions}."]
    notes = [{"name": name, "note": note} for name in runs for note in _notes(runs[name], usual)]
    for (note,), own in grouped(notes, "note").items():
        lines.append(f"{note}: " + ", ".join(f"`{run['name']}`" for run in own) + ".")
        print(lines[-1], file=sys.stderr)
    return "\n\n".join(lines)


def _notes(run: Record, usual: Record) -> list[str]:
    cpu, version = run["machine"]["cpu"], run["machine"]["versions"]["streamhs"]
    edges = sorted({setting for record in run["records"] for setting in record.get("at_edge", ())})
    notes = {
        f"Measured on {cpu}": cpu != usual["cpu"],
        f"Measured with streamhs {version}": version != usual["versions"]["streamhs"],
        "At the quick size": run["size"] != "full",
        "Stopped before its end": not run.get("finished", True),
        f"**A rival's best setting is at an edge** ({', '.join(edges)})": bool(edges),
    }
    return [note for note, applies in notes.items() if applies]


if __name__ == "__main__":
    main()
