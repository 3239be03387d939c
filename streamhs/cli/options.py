"""The arguments and groups of options that commands share."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from streamhs.cli.parsing import none_unless_given
from streamhs.support.errors import ClusterError, InputError
from streamhs.support.terminal import shown

if TYPE_CHECKING:
    from streamhs.inputs.request import Request

Data = Annotated[
    list[str], typer.Argument(help="Zarr stores, or files that ingest reads.", show_default=False)
]
ModelPath = Annotated[str, typer.Argument(help="A model file from fit.", show_default=False)]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an existing store.")]
Threshold = Annotated[
    float | None, typer.Option(help="Predict the second of two classes from this probability on.")
]
Memory = Annotated[str, typer.Option(help="What a process may use above its idle size.")]
Compression = Annotated[str, typer.Option(help="none, zstd or blosc.")]


def output(what: str) -> Any:
    return typer.Option("--output", "-o", help=what, show_default=False)


def _reading(text: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel="Reading the data", **more)


_MISSING = "For empty cells: error, drop or mean. A model remembers mean."
_X_NAME = "The array of features in a store, an .npz or an .h5ad. A model remembers AnnData's."
_ENCODE = "Use columns of text: auto, or COLUMN=category, text, subwords or date. May be repeated."
_CORRECTIONS = "A table with row and corrected, as from audit. May be repeated."
_GROUP = "A kept column, such as a customer. Rows with one value are held out together."
_TIME = "A kept column of dates or numbers. The latest rows report the error."
_REVIEWED = "An answered sheet from audit, to learn how labels go wrong. May be repeated."
_VOTES = "A table with row, annotator and label, in place of the labels."
_ID = "A kept column that names each row. Sheets and votes are matched by it."
_LABEL_TYPE = "auto, or text to keep labels such as 07 and 4.10 as typed."
_MEMORY = "What a process may use above its idle size. auto is 1GB, or more for many threads."
_KEEP = "Not a feature, but a column of predict's and audit's output. May be repeated."


def _running(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="Running")


@dataclass(frozen=True)
class Reading:
    label: Annotated[str | None, _reading("The label column: a name, or a position from 0.")] = None
    positive: Annotated[str | None, _reading("Set this label against all the others.")] = None
    drop: Annotated[list[str] | None, _reading("Leave this column out. May be repeated.")] = None
    missing: Annotated[str | None, _reading(_MISSING, callback=none_unless_given)] = "error"
    dtype: Annotated[str, _reading("auto, float16, float32, float64, int8 or uint8.")] = "auto"
    separator: Annotated[str | None, _reading("The separator, if it cannot be told.")] = None
    decimal: Annotated[str | None, _reading("The decimal mark, if it cannot be told.")] = None
    header: Annotated[bool | None, _reading("Whether there is one.", "--header/--no-header")] = None
    x_name: Annotated[str | None, _reading(_X_NAME, callback=none_unless_given)] = "X"
    y_name: Annotated[str, _reading("A store's or .npz file's array of labels.")] = "y"
    weight: Annotated[str | None, _reading("The column or store's array of row weights.")] = None
    encoding: Annotated[str | None, _reading("A text file's encoding, such as cp1251.")] = None
    labels: Annotated[str | None, _reading("A file with a label for each row.")] = None
    encode: Annotated[list[str] | None, _reading(_ENCODE)] = None
    keep: Annotated[list[str] | None, _reading(_KEEP)] = None
    corrections: Annotated[list[str] | None, _reading(_CORRECTIONS)] = None
    id: Annotated[str | None, _reading(_ID)] = None
    label_type: Annotated[str, _reading(_LABEL_TYPE)] = "auto"
    quote: Annotated[str | None, _reading("A text file's quotation mark, or none.")] = None
    group: Annotated[str | None, _reading(_GROUP)] = None
    time: Annotated[str | None, _reading(_TIME)] = None
    reviewed: Annotated[list[str] | None, _reading(_REVIEWED)] = None
    votes: Annotated[str | None, _reading(_VOTES)] = None

    @property
    def files(self) -> list[str]:
        """What is read beside the data, and so must not be written over."""
        sheets = *(self.corrections or ()), *(self.reviewed or ())
        return list(filter(None, [self.labels, *sheets, self.votes]))

    def request(
        self, data: list[str], compression: str = "none", layout: str = "auto"
    ) -> "Request":
        from streamhs.api.data import source

        given = {name: value for name, value in vars(self).items() if value is not None}
        return source(data, **given, compression=compression, layout=layout)


@dataclass(frozen=True)
class Running:
    memory: Annotated[str, _running(_MEMORY)] = "auto"
    threads: Annotated[int | None, _running("Threads. By default, one for each core.")] = None
    scheduler: Annotated[str | None, _running("The address of a dask scheduler to use.")] = None
    workers: Annotated[int | None, _running("Start this many workers, on loopback.")] = None

    @contextmanager
    def started(self) -> Iterator[None]:
        """Show progress, and use the cluster that was asked for."""
        for name, count in (("threads", self.threads), ("workers", self.workers)):
            if count is not None and count < 1:
                raise InputError(f"--{name} {count} is too few. Give 1 or more.")
        with ExitStack() as stack:
            if self.scheduler is not None or self.workers is not None:
                stack.enter_context(self._cluster())
            stack.enter_context(shown())
            yield

    def _cluster(self) -> Any:
        if self.scheduler is not None and self.workers is not None:
            raise InputError("--scheduler joins a cluster and --workers starts one. Give only one.")
        try:
            from streamhs.engine.cluster.connection import connected
        except ModuleNotFoundError:
            raise ClusterError(
                "A cluster needs dask.distributed. Install streamhs with its cluster extra."
            ) from None
        return connected(self.scheduler, self.workers, self.threads)
