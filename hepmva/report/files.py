"""Rendering a page to HTML, PDF, CSV and LaTeX files."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import count

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib.figure import Figure

from hepmva.report.colors import LineStyle
from hepmva.report.figure_formats import render_plots
from hepmva.report.figures.style import use_style
from hepmva.report.page import Gallery, Page, Plot, get_plots, get_tables
from hepmva.report.tables.cells import format_with_error
from hepmva.report.tables.formats import format_html_number, render_csv, render_html, render_latex
from hepmva.report.tables.main import to_sentence_case
from hepmva.report.workers import Worker, map_batches
from hepmva.utils.errors import InputError
from hepmva.utils.names import make_identifier


def render_page(page: Page, workers: Sequence[Worker], *, figures: bool = True) -> dict[str, bytes]:
    """Render a page.

    Args:
        page: The page.
        workers: Processes that share the drawing.
        figures: Whether to draw the galleries and write plots/.

    Returns:
        The contents of the HTML, figure and table files, by relative path.
    """
    if not figures:
        page = _remove_galleries(page)
    plots = index_plots(page)
    rendered = map_batches(partial(render_plots, run=page.run), list(plots.values()), workers)
    svgs = {plot: Markup(output.svg) for plot, output in zip(plots.values(), rendered, strict=True)}
    files = {"report.html": _render_html(page, svgs).encode()}
    if figures:
        files |= {f"plots/{name}.pdf": output.pdf for name, output in zip(plots, rendered, strict=True)}
    tables = [table for section in page.sections for block in section.blocks for table in get_tables(block)]
    for table, name in zip(tables, make_unique_names(table.name for table in tables), strict=True):
        files[f"tables/{name}.csv"] = render_csv(table).encode()
        files[f"tables/{name}.tex"] = render_latex(table).encode()
    return files


def index_plots(page: Page) -> dict[str, Plot]:
    """Return the plots of `page` by their file names in plots/, without ".pdf"."""
    plots = [plot for section in page.sections for block in section.blocks for plot in get_plots(block)]
    return dict(zip(make_unique_names(plot.name for plot in plots), plots, strict=True))


def draw_plot(page: Page, name: str) -> Figure:
    """Draw the plot that `index_plots(page)` lists under `name`."""
    plots = index_plots(page)
    if name not in plots:
        raise InputError(f"there is no plot named '{name}'. The plots are: {', '.join(plots)}.")
    with use_style(page.run):
        figure = plots[name].draw()
        figure.draw_without_rendering()  # Ticks are created on the first draw, from the active rcParams.
    return figure


def make_unique_names(stems: Iterable[str]) -> Iterator[str]:
    """Yield a portable file name for each of `stems`, distinct even on a case-insensitive file system.

    >>> list(make_unique_names(["input_p/t", "input_P_T", "input_Sum$(x)"]))
    ['input_p_t', 'input_P_T_2', 'input_Sum_x']
    """
    used_names: set[str] = set()
    for raw_stem in stems:
        stem = make_identifier(raw_stem)
        candidates = (f"{stem}_{number}" if number > 1 else stem for number in count(1))
        name = next(name for name in candidates if name.lower() not in used_names)
        used_names.add(name.lower())
        yield name


def _remove_galleries(page: Page) -> Page:
    sections = [
        replace(section, blocks=[block for block in section.blocks if not isinstance(block, Gallery)])
        for section in page.sections
    ]
    return replace(page, sections=sections)


def _render_html(page: Page, svgs: Mapping[Plot, Markup]) -> str:
    environment = Environment(
        loader=PackageLoader("hepmva.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    badges = {name: _render_badge(style) for name, style in page.styles.items()}
    environment.filters["svg"] = svgs.__getitem__
    environment.filters["table"] = lambda table: render_html(table, badges)
    environment.filters["sentence_case"] = to_sentence_case
    environment.filters["kind"] = lambda block: type(block).__name__
    environment.filters["with_error"] = lambda value, error: format_html_number(
        format_with_error(value, error).replace(" ", "\u00a0")
    )
    sections = [
        replace(section, blocks=blocks)
        for section in page.sections
        if (blocks := [block for block in section.blocks if get_plots(block) or get_tables(block)])
    ]
    return environment.get_template(page.template).render(sections=sections, badges=badges, **page.context)


def _render_badge(style: LineStyle) -> Markup:
    """Return a short sample of a method's line as an SVG element."""
    dashes = " ".join(f"{1.5 * length:g}" for length in style.dashes) or "none"
    line = Markup('<path d="M0 4H20" stroke="{}" stroke-width="3.5" stroke-dasharray="{}"/>').format(
        style.color, dashes
    )
    return Markup('<svg class="badge" viewBox="0 0 20 8">{}</svg>').format(line)
