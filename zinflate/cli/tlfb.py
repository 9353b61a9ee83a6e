"""`zinflate tlfb`."""

import logging
import re
from pathlib import Path
from typing import Annotated, Any

import typer

from zinflate.atomic import WriteError
from zinflate.cli.common import Data, Report, check_outputs, show
from zinflate.errors import InputError
lazy from zinflate.calendars import api
lazy from zinflate.output.export import check_exportable, csv_text, write_table


def _option(metavar: str, help: str) -> Any:
    return typer.Option(help=help, metavar=metavar, show_default=False)


def tlfb(
    data: Data,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Write the table to this .csv, .csv.gz, .md or .tex."),
    ] = None,
    subjects: Annotated[str | None, _option("FILE", "People to keep: day 0, windows, covariates.")] = None,
    period: Annotated[str, typer.Option(help="week, month (30 days), total, or a number of days.")] = "week",
    days: Annotated[str | None, _option("FIRST:LAST", "Days to count: 0:83, or rand_day+1:rand_day+84.")] = None,
    baseline: Annotated[str | None, _option("FIRST:LAST", "Days of the base_ columns, as -28:-1.")] = None,
    keep: Annotated[str | None, _option("A,B", "Substances to count (default: all).")] = None,
    union: Annotated[list[str] | None, _option("NAME=A,B", "Count days with any of these. Repeatable.")] = None,
    covariates: Annotated[str | None, _option("A,B", "Columns to carry (default: all of --subjects).")] = None,
    subject: Annotated[str | None, _option("COLUMN", "Ids.")] = None,
    time: Annotated[str | None, _option("COLUMN", "Dates or day numbers.")] = None,
    substance: Annotated[str | None, _option("COLUMN", "Names of substances.")] = None,
    amount: Annotated[str | None, _option("A,B", "Columns of amounts; 'd*' stands for d1, d2, ...")] = None,
    used: Annotated[str | None, _option("COLUMN", "Use, as yes or no.")] = None,
    day0: Annotated[str | None, _option("WHEN", "Day 0: a column, a day's number, or 'first'.")] = None,
    window: Annotated[str | None, _option("A,B", "Columns of the first and last reported day.")] = None,
    layout: Annotated[str | None, _option("days|events", "No row means unreported, or no use.")] = None,
    counting: Annotated[str | None, _option("back|forward", "How columns count from a row's date.")] = None,
    date_order: Annotated[str | None, _option("dmy|mdy|ymd", "For dates that could be either.")] = None,
    missing: Annotated[list[str] | None, _option("A,B", "Codes of an unreported day, as -99,999.")] = None,
    max_amount: Annotated[float | None, _option("NUMBER", "The largest real amount.")] = None,
    max_gap: Annotated[int | None, _option("DAYS", "The longest real gap between a person's reports.")] = None,
    conflicts: Annotated[str, typer.Option(help="If reports disagree: error, max, min or drop.")] = "error",
    plot: Annotated[Path | None, typer.Option(help="Draw the calendar to this .png, .pdf or .svg.")] = None,
    report: Report = None,
) -> None:
    """Turn daily calendars of use into rows for weeks, months or a whole period.

    Prints CSV unless --output is given. Columns with usual names are found without being named.
    """
    check_outputs([data, subjects], output, plot, report)
    if output:
        check_exportable(output)
    api.log.addHandler(logging.StreamHandler())
    api.log.setLevel(logging.INFO)
    failures = []
    try:
        table = api.tlfb(
            data,
            subjects=subjects,
            period=period,
            days=days,
            baseline=baseline,
            keep=keep,
            unions=_unions(union or []),
            covariates=covariates,
            subject=subject,
            time=time,
            substance=substance,
            amount=amount,
            used=used,
            day0=day0,
            window=window,
            layout=layout,
            counting=counting,
            date_order=date_order,
            missing=",".join(missing or []),
            max_amount=max_amount,
            max_gap=max_gap,
            conflicts=conflicts,
            plot=plot,
            report=report,
        )
    except api.PicturesNotWritten as error:
        table, failures = error.table, [str(error)]
    except InputError as error:
        as_options = re.sub(r"`(\w+)`", lambda name: "--" + name[1].replace("_", "-"), str(error))
        raise InputError(as_options) from None
    try:
        if output:
            write_table(table, output, private=True)
            api.log.info("Wrote %s rows to '%s'.", f"{len(table):,}", output)
        else:
            show(csv_text(table).encode())
    except WriteError as error:
        failures.append(str(error))
    if failures:
        raise WriteError("\n".join(failures))


def _unions(definitions: list[str]) -> dict[str, str]:
    unions = {}
    for definition in definitions:
        name, _, members = (part.strip() for part in definition.partition("="))
        if not members or name in unions:
            raise InputError(f"Write each --union once, as in any_opioid=heroin,opioid, not '{definition}'.")
        unions[name] = members.replace("+", ",")
    return unions
