"""The commands and their options."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import bnn_drift as bd
from bnn_drift._reading import DATE_ORDERS, UserError
from bnn_drift._tables import CONVERTERS, COVARIANCES, CYCLES, DRIFT_RULES, LIKELIHOODS

_EXAMPLES = """\
examples:
  bnn-drift demo
  bnn-drift run sales.csv --target units --time date --ignore id --out results
  bnn-drift run tomorrow.csv --out results --resume
  gunzip -c log.csv.gz | bnn-drift run - --target status --out results --overwrite
"""


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="bnn-drift",
        description="Bayesian neural networks that keep learning while the world changes.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    top.add_argument("--version", action="version", version=f"bnn-drift {bd.__version__}")
    commands = top.add_subparsers(dest="command", required=True)

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        return commands.add_parser(
            name,
            help=purpose,
            description=purpose.capitalize() + ".",
            epilog=_EXAMPLES,
            formatter_class=top.formatter_class,
            allow_abbrev=False,  # or a later option could break a script's abbreviation
        )

    add = command("demo", "watch a network recover from a shift").add_argument
    add("--out", type=Path, default="demo.png", metavar="FILE", help="the figure (demo.png)")
    add("--seed", type=_typed("seed"), default=0, metavar="N", help="for the data and networks (0)")

    run = command("run", "predict each row of a table, then learn from it")
    run.add_argument(
        "file", metavar="FILE", help="CSV, gzipped CSV, Parquet or Excel; - is standard input"
    )
    for group in (_output, _columns, _past, _model, _format):
        group(run)
    return top


def _output(run: argparse.ArgumentParser) -> None:
    group = run.add_argument_group("output")
    group.add_argument("--out", type=Path, required=True, metavar="DIR", help="folder for results")
    add = group.add_mutually_exclusive_group().add_argument
    add("--resume", action="store_true", help="carry on the run in DIR, with its settings")
    add("--overwrite", action="store_true", help="replace the run in DIR")


def _columns(run: argparse.ArgumentParser) -> None:
    add = run.add_argument_group("columns").add_argument
    add("--target", metavar="COL", help="the column to predict; needed unless resuming")
    add("--task", choices=list(LIKELIHOODS), help="default: inferred from the target")
    add("--time", metavar="COL", help="numbers or dates, for lags, the calendar and drift")
    add("--group", metavar="COL", help="the column that tells several series apart")
    for name, purpose in (
        ("--ignore", "columns to leave out"),
        ("--categorical", "columns that are categories, whatever they look like"),
        ("--classes", "all the target's classes, if the first file lacks some"),
    ):
        add(name, action="append", metavar="A,B", help=purpose)


def _past(run: argparse.ArgumentParser) -> None:
    add = _options(run.add_argument_group("past and future"))
    add("lags", "N,N", "steps back; one number is that many of the latest; auto or none (auto)")
    add("calendar", "A,B", f"cycles among {', '.join(CYCLES)}; auto or none (auto)")
    add("holidays", "CODE", "a country or region, as in DE or US-CA, or dates: 2024-12-24,...")
    add("horizon", "N", "predict each row from what was known N steps before it (1)")


def _model(run: argparse.ArgumentParser) -> None:
    add = _options(run.add_argument_group("model"))
    add("hidden", "N,N", "widths of the hidden layers; 0 is linear")
    add("likelihood", "NAME", ", ".join(sum(LIKELIHOODS.values(), ("auto",))))
    add("drift", "RULE", f"{', '.join(DRIFT_RULES)}, or a fixed gamma")
    add("covariance", "KIND", f"{', '.join(COVARIANCES)} (as much as the model's size allows)")
    add("batch_size", "N", "rows in each update (1)")
    add("time_unit", "SPAN", "the gap that is dt = 1, as in 15min, 1d")
    add("seed", "N", "(0)")


def _format(run: argparse.ArgumentParser) -> None:
    group = run.add_argument_group("file format, where the file does not tell")
    add = _options(group)
    add("delimiter", "CHAR", "a character, tab or space")
    add("decimal", "MARK", "point or comma")
    add("date_order", "ORDER", f"how to read 01/02/03: {', '.join(DATE_ORDERS)}")
    add("encoding", "NAME", "as in cp1251 or shift_jis")
    add("sheet", "NAME", "the sheet of a workbook")
    add("header_line", "N", "the line with the column names")
    group.add_argument(
        "--missing", action="append", metavar="TEXT", help="a cell that means no value"
    )


def _options(group: Any) -> Callable[[str, str, str], None]:
    def add(name: str, metavar: str, purpose: str) -> None:
        flag = "--" + name.replace("_", "-")
        group.add_argument(flag, type=_typed(name), metavar=metavar, help=purpose)

    return add


def _typed(name: str) -> Callable[[str], Any]:
    def convert(text: str) -> Any:
        try:
            return CONVERTERS[name](text)
        except UserError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return convert
