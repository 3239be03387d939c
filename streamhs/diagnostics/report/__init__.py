"""All the diagnostics together, as figures and as one HTML page."""

from dataclasses import dataclass

from matplotlib.figure import Figure

from streamhs.diagnostics.records import check_count, check_share
from streamhs.diagnostics.report.figures import draw
from streamhs.diagnostics.report.findings import Findings, gather
from streamhs.diagnostics.report.page import render
from streamhs.diagnostics.report.verdict import Statement, next_steps, verdict
from streamhs.diagnostics.study import require_one_halfspace, studying
from streamhs.inputs.request import Request
from streamhs.model.fitted import Model
from streamhs.storage.drafts import new_file
from streamhs.support.paths import PathLike

TITLE = "streamhs report"


@dataclass(frozen=True, eq=False)
class Report:
    findings: Findings

    @property
    def verdict(self) -> list[Statement]:
        return verdict(self.findings)

    @property
    def next_steps(self) -> list[str]:
        return next_steps(self.findings)

    def figures(self) -> dict[str, Figure]:
        """New Matplotlib figures, by name. One that there is no data for is left out."""
        return draw(self.findings)

    def html(self, title: str = TITLE) -> str:
        return render(self.findings, title)

    def save(self, path: PathLike, title: str = TITLE) -> None:
        """Write the page, atomically."""
        page = self.html(title).encode()
        with new_file(path) as file:
            file.write(page)


def investigate(
    model: Model,
    request: Request,
    memory: str | int,
    n_jobs: int | None,
    epsilon: float | None = None,
    top: int = 20,
) -> Report:
    epsilon = None if epsilon is None else check_share("epsilon", epsilon, 0.5)
    if epsilon is not None:
        require_one_halfspace(model, "epsilon sets the certificate, which is")
    top = check_count("top", top)
    with studying(model, request, memory, n_jobs) as study:
        return Report(gather(study, epsilon, top))
