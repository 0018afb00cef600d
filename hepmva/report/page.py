"""The structure of a page. Each figure and table in it is also written to a file."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from matplotlib.figure import Figure

from hepmva.evaluation.inputs import RunInfo
from hepmva.report.colors import LineStyle
from hepmva.report.tables.cells import Table


@dataclass(frozen=True, eq=False)
class Plot:
    """A figure of the page, not yet drawn."""

    name: str
    """The stem of its file, before that is made safe and unique."""
    title: str
    draw: Callable[[], Figure]
    """A plot function with its arguments bound. It must be picklable."""
    caption: str = ""
    method: str = ""
    """The method that it is about, if it is about one."""
    alert: bool = False


@dataclass(frozen=True)
class Gallery:
    """A grid of figures."""

    title: str
    plots: Sequence[Plot]
    note: str = ""
    columns: int = 3


@dataclass(frozen=True)
class CollapsedTable:
    """A long table, collapsed until the reader expands it."""

    table: Table


@dataclass(frozen=True)
class RocExplorer:
    """The interactive ROC curves."""

    title: str
    rejection: Plot
    factor: Plot
    curves: Sequence[Mapping[str, Any]]
    """The values that the page's script displays, for each curve."""
    first_target: float
    """The initial signal efficiency of the cursor."""


type Block = Table | CollapsedTable | Gallery | RocExplorer


@dataclass(frozen=True)
class Section:
    """A titled sequence of blocks, with a link in the navigation bar."""

    title: str
    blocks: Sequence[Block]
    introduction: str = ""


@dataclass(frozen=True)
class Page:
    """A whole report, before it is rendered."""

    template: str
    run: RunInfo
    """The run whose style the figure files take."""
    styles: Mapping[str, LineStyle]
    sections: Sequence[Section]
    context: Mapping[str, Any] = field(default_factory=dict)
    """Further template variables."""


def get_plots(block: Block) -> Sequence[Plot]:
    """Return the plots in `block`."""
    if isinstance(block, RocExplorer):
        return block.rejection, block.factor
    return block.plots if isinstance(block, Gallery) else ()


def get_tables(block: Block) -> Sequence[Table]:
    """Return the non-empty tables in `block`."""
    table = block.table if isinstance(block, CollapsedTable) else block
    return [table] if isinstance(table, Table) and table.rows else []
