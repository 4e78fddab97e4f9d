"""`streamgp report`: one HTML page on how a saved model does on a file."""

import argparse
import sys
from pathlib import Path

import streamgp
from streamgp.cli.options import add_run_arguments
from streamgp.cli.output import check_writable
from streamgp.cli.reading import read_for_model
from streamgp.optional import require
from streamgp.report import Assessment, to_html, verdict
from streamgp.report.assessment import file_hash
from streamgp.writing import write_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    parser.add_argument(
        "-o", "--page", default="report.html", help="the page to write (default: %(default)s)"
    )
    parser.add_argument(
        "--band",
        type=int,
        metavar="N",
        help="compute the band for the first N samples (default: as many as take half a second)",
    )


def run(arguments: argparse.Namespace) -> None:
    page = Path(arguments.page)
    check_writable(arguments.page, [arguments.model, arguments.files])
    if page.is_file() and page.stat().st_size and page.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"{page} exists and is not a page; remove it or choose another name")
    require("matplotlib", "the report")
    model = streamgp.load(arguments.model)
    u, y = read_for_model(arguments, model)
    digest = file_hash(arguments.model)
    assessment = Assessment(
        model, u, y, init=arguments.init, band=arguments.band, model_hash=digest
    )
    source = "standard input" if arguments.files == "-" else Path(arguments.files).name
    rows = arguments.rows
    part = f", rows {rows.start}:{rows.stop or ''}" if rows.start or rows.stop else ""
    sources = {"Model file": Path(arguments.model).name, "Record": source}
    sources |= {"Rows": f"{rows.start or 0} to {rows.stop or 'the end'}"}
    if Path(arguments.files).is_file():
        sources["Record SHA-256"] = file_hash(arguments.files)
    write_text(
        page, to_html(assessment, f"{Path(arguments.model).name} on {source}{part}", sources)
    )
    _, heading, meaning, reasons = verdict(assessment)
    print(f"{heading}. {meaning}", *(reason.text for reason in reasons), sep="\n  ")
    print(f"Wrote the report to {page}", file=sys.stderr)
