"""Render a document as HTML, Markdown, LaTeX, CSV and figure files, escaping text for each."""

import base64
import csv
import io
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib import rc_context
from pylatexenc.latexencode import unicode_to_latex

from rual_platform.report.document import Document, Figure, Table
from rual_platform.spreadsheet import escape_formula


def render_document(document: Document, output_directory: Path) -> None:
    """Write every format to `output_directory`. `index.html` is self-contained."""
    for name in "tables", "figures":
        (output_directory / name).mkdir(parents=True, exist_ok=True)
    latex = _create_environment(
        escape_latex,
        block_start_string="<%",
        block_end_string="%>",
        variable_start_string="<<",
        variable_end_string=">>",
        comment_start_string="<#",
    )
    images = {}
    for block in (block for section in document.sections for block in section.blocks):
        if isinstance(block, Table):
            _write_csv(block, output_directory / "tables" / f"{block.slug}.csv")
            _write_template(
                latex, "table.tex", output_directory / "tables" / f"{block.slug}.tex", table=block
            )
        elif isinstance(block, Figure):
            images[block.slug] = _save_figure(block, output_directory / "figures")
    _write_template(latex, "report.tex", output_directory / "report.tex", document=document)
    _write_template(
        _create_environment(escape_markdown),
        "report.md",
        output_directory / "report.md",
        document=document,
    )
    html_path = output_directory / "index.html"
    _write_template(
        _create_environment(None, autoescape=True),
        "index.html",
        html_path,
        document=document,
        images=images,
    )


def escape_latex(text: str) -> str:
    collapsed = " ".join(text.split())
    latex = unicode_to_latex(collapsed, unknown_char_policy="replace", unknown_char_warning=False)
    latex = re.sub(r"(\\(?:lambda|alpha)})\\_([a-z]+)", r"\1\\textsubscript{\2}", latex)
    return re.sub("-(?=-)", "-{}", latex)  # prevents TeX's dash ligature in `--option`


def escape_markdown(text: str) -> str:
    """Escape Markdown syntax. Intraword underscores are not markup, so they stay unescaped."""
    return re.sub(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def _create_environment(escape: Callable[[str], str] | None, **options: Any) -> Environment:
    environment = Environment(
        loader=PackageLoader("rual_platform.report"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        **options,
    )
    if escape:
        environment.filters["text"] = escape
    return environment


def _write_template(environment: Environment, name: str, path: Path, **values: Any) -> None:
    path.write_text(environment.get_template(f"{name}.jinja").render(values), encoding="utf-8")


def _save_figure(figure: Figure, output_directory: Path) -> str:
    """Write the PDF and the PNG, and return the base64-encoded SVG."""
    with rc_context({"pdf.fonttype": 42}):  # publishers reject the default Type 3 fonts
        for suffix in "pdf", "png":
            figure.plot.savefig(output_directory / f"{figure.slug}.{suffix}", dpi=150)
    svg = io.BytesIO()
    figure.plot.savefig(svg, format="svg")
    return base64.b64encode(svg.getvalue()).decode()


def _write_csv(table: Table, path: Path) -> None:
    """Write unrounded means, each followed by its standard deviation, then the row's run IDs."""
    numeric = table.numeric
    header = [
        name
        for title, is_numeric in zip(table.header, numeric, strict=True)
        for name in ([title, f"{title} std"] if is_numeric else [title])
    ]
    with path.open("w", newline="", encoding="utf-8-sig") as file:  # Excel needs the BOM
        writer = csv.writer(file)
        writer.writerow([*header, "run_ids"])
        for row in table.rows:
            values: list[object] = []
            for cell, is_numeric in zip(row.cells, numeric, strict=True):
                values += [cell.mean, cell.std] if is_numeric else [escape_formula(cell.text)]
            run_ids = (
                run.info.run_id for cell in row.cells if cell.group for run in cell.group.runs
            )
            writer.writerow([*values, " ".join(dict.fromkeys(run_ids))])
