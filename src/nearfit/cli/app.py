"""The commands and their options. Nothing heavy is imported until one runs."""

import gc
import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

import nearfit
from nearfit.cli.console import reporting
from nearfit.cli.options import AuditOptions, EvaluateOptions, ExplainOptions, FitOptions, PredictOptions
from nearfit.reading.options import ReadOptions
from nearfit.tables.options import NO_CODES

app = typer.Typer(
    help="Exact, self-tuning nearest neighbours and ridge regression.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Model = StrEnum("Model", ["auto", "knn", "linear", "ols"])
Task = StrEnum("Task", ["classification", "regression"])
Rule = StrEnum("Rule", {"best": "best", "one_se": "one-se"})
Robust = StrEnum("Robust", {"HC0": "HC0", "HC1": "HC1", "HC2": "HC2", "HC3": "HC3"})


class _FitCommand(TyperCommand):
    """Lets `--robust` stand alone, which Typer cannot."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        completed = [
            "--robust=HC3" if word == "--robust" and following.upper() not in Robust.__members__ else word
            for word, following in zip(args, [*args[1:], ""], strict=False)
        ]
        return super().parse_args(ctx, completed)


def _option(text: str, metavar: str | None = None, *names: str) -> object:
    return typer.Option(*names, help=text, metavar=metavar, show_default=False)


Text = str | None
Texts = list[str] | None
ModelFile = Annotated[str, typer.Argument(metavar="MODEL", help="A file from `nearfit fit --out`.")]
Data = Annotated[
    list[str], typer.Argument(metavar="DATA...", help="Tables, arrays, images or folders; - is standard input.")
]
Json = Annotated[bool, _option("Print one JSON object.", None, "--json")]
Separator = Annotated[Text, _option("The character between cells, or 'tab', or 'spaces' for aligned columns.", "CHAR")]
Encoding = Annotated[Text, _option("The text encoding, if not UTF-8, UTF-16 or Windows-1252.", "NAME")]
Decimal = Annotated[Text, _option("The decimal mark.", ".|,")]
Dates = Annotated[Text, _option("The order of day and month.", "day-first|month-first")]
Sheet = Annotated[Text, _option("The workbook's sheet.", "NAME")]
Missing = Annotated[Texts, _option("A value that stands for missing, or 'none'. Repeatable.", "VALUE")]
Header = Annotated[int | None, _option("The line that names the columns, from 1; 0 if none does.", "LINE")]
KeepRows = Annotated[bool, _option("Keep rows that look like units, totals or notes.", None, "--keep-rows")]


def _read_options(
    separator: Text,
    encoding: Text,
    decimal: Text,
    dates: Text,
    sheet: Text,
    header: int | None,
    keep_rows: bool,
    missing: Texts,
    categorical: Texts = None,
) -> ReadOptions:
    return ReadOptions(
        separator="\t" if separator in ("tab", r"\t") else separator,
        encoding=encoding,
        decimal=decimal,
        dates=dates,
        sheet=sheet,
        header=header,
        keep_rows=keep_rows,
        missing=tuple(NO_CODES if mark.lower() == NO_CODES else mark for mark in missing or ()),
        categorical=tuple(categorical or ()),
    )


def _folds(text: Text) -> int | str | None:
    if text is None:
        return None
    if text.lower() == "loo":
        return "loo"
    if text.isdecimal() and int(text) > 1:
        return int(text)
    raise ValueError(f"--cv must be 'loo' or a number of folds from 2 up, not {text!r}.")


def _import_sklearn_alone() -> None:
    """scikit-learn imports pandas if it can, which takes a third of a second. Neither it nor a command needs that."""
    if "pandas" in sys.modules:
        return
    sys.modules["pandas"] = None  # type: ignore[assignment]
    try:
        importlib.import_module("sklearn")
    finally:
        del sys.modules["pandas"]


@contextmanager
def _importing() -> Iterator[None]:
    """Importing makes many objects and no garbage, so the collector need never look at them."""
    gc.disable()
    try:
        _import_sklearn_alone()
        yield
    finally:
        gc.freeze()
        gc.enable()


@app.command(cls=_FitCommand)
def fit(
    data: Annotated[
        str, typer.Argument(metavar="DATA", help="A table, arrays, a folder of images, or - for standard input.")
    ],
    target: Annotated[Text, _option("The column to predict.", "COL")] = None,
    out: Annotated[Text, _option("Save the model here. It holds the training rows.", "MODEL")] = None,
    report: Annotated[Text, _option("Write a page here. It shows some training rows.", "HTML")] = None,
    model: Annotated[
        Model, _option("auto, the default, blends several. ols is a regression to write up.")
    ] = Model.auto,
    members: Annotated[
        Texts, _option("Limit the blend to some of knn, local, linear, kernel, trees.", "NAME,...")
    ] = None,
    task: Annotated[Task | None, _option("Inferred from the target by default.")] = None,
    positive: Annotated[Text, _option("The class of interest, of two. By default, the rarer.", "LABEL")] = None,
    weight: Annotated[Text, _option("The column that says how much each row counts.", "COL")] = None,
    class_weight: Annotated[Texts, _option("How much a class counts. Repeatable.", "balanced|LABEL=X")] = None,
    cv: Annotated[Text, _option("Folds for choosing k and alpha. The default is loo.", "N|loo")] = None,
    group: Annotated[
        Text, _option("Rows that share this column's value are held out together; for ols, clusters.", "COL")
    ] = None,
    time: Annotated[Text, _option("The column that orders the rows. By default, a date that does.", "COL|none")] = None,
    robust: Annotated[
        Robust | None,
        typer.Option(help="For ols, errors that allow for uneven noise. Alone, HC3.", case_sensitive=False),
    ] = None,
    rule: Annotated[Rule, _option("one-se takes the simplest choice within one standard error.")] = Rule.best,
    drop: Annotated[Texts, _option("Leave this column out. Repeatable.", "COL")] = None,
    categorical: Annotated[Texts, _option("Read this column as categories. Repeatable.", "COL")] = None,
    test: Annotated[Text, _option("Labelled rows to measure the model on.", "DATA")] = None,
    test_target: Annotated[Text, _option("The labels of --test, if not those of --target.", "COL")] = None,
    metric: Annotated[Text, _option("A distance: cosine, levenshtein, dtw, wl, ...", "NAME")] = None,
    window: Annotated[list[float] | None, _option("A DTW window from 0 to 1. Repeat to choose.", "FRACTION")] = None,
    k: Annotated[list[int] | None, _option("The number of neighbours. Repeat to choose.", "N", "--k")] = None,
    weights: Annotated[Texts, _option("A kernel: uniform, distance, tricube, ... Repeat to choose.", "NAME")] = None,
    bandwidth: Annotated[float | None, _option("The kernel's width. It adapts by default.", "X")] = None,
    encoder: Annotated[Text, _option("For text or images: 'pretrained', a hub name or a folder.", "NAME")] = None,
    scheduler: Annotated[Text, _option("Fit on this Dask cluster, from Parquet.", "ADDRESS")] = None,
    seed: Annotated[int, _option("The seed of the folds.", "N")] = 0,
    as_json: Json = False,
    separator: Separator = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    dates: Dates = None,
    sheet: Sheet = None,
    header: Header = None,
    keep_rows: KeepRows = False,
    missing: Missing = None,
) -> None:
    """Fit a model, and estimate its error on new rows."""
    with reporting():
        reading = _read_options(separator, encoding, decimal, dates, sheet, header, keep_rows, missing, categorical)
        given = FitOptions(
            data=data,
            target=target,
            out=out,
            report=report,
            model=model.name,
            members=[name.strip().lower() for names in members or () for name in names.split(",")],
            task=task.name if task else None,
            positive=positive,
            weight=weight,
            class_weight=class_weight or [],
            cv=_folds(cv),
            group=group,
            time=time,
            rule=rule.name,
            drop=drop or [],
            test=test,
            test_target=test_target,
            metric=metric,
            window=window or [],
            k=k or [],
            weights=weights or [],
            bandwidth=bandwidth,
            encoder=encoder,
            scheduler=scheduler,
            seed=seed,
            robust=robust.name if robust else None,
            as_json=as_json,
            reading=reading,
        )
        with _importing():
            from nearfit.cli.fit import run
        run(given)


@app.command()
def predict(
    model: ModelFile,
    data: Data,
    out: Annotated[Text, _option("A .csv, .tsv, .xlsx, .parquet or .jsonl file to write.", "FILE")] = None,
    keep: Annotated[Texts, _option("Copy this column to the output. Repeatable.", "COL")] = None,
    level: Annotated[float, _option("The share of rows that intervals cover. The default is 0.9.", "X")] = 0.9,
    threshold: Annotated[
        float | None, _option("Predict the positive class from this chance up, and rank.", "P")
    ] = None,
    rank: Annotated[
        bool, _option("Add each row's rank: 1 is the likeliest positive, or the largest.", None, "--rank")
    ] = False,
    reasons: Annotated[
        int, typer.Option(help="Add each row's largest contributions.", metavar="N", min=0, max=100, show_default=False)
    ] = 0,
    separator: Separator = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    dates: Dates = None,
    sheet: Sheet = None,
    header: Header = None,
    keep_rows: KeepRows = False,
    missing: Missing = None,
) -> None:
    """Predict each row, with probabilities or an interval."""
    with reporting():
        reading = _read_options(separator, encoding, decimal, dates, sheet, header, keep_rows, missing)
        given = PredictOptions(
            model=model,
            data=data,
            out=out,
            keep=keep or [],
            level=level,
            threshold=threshold,
            rank=rank or threshold is not None,
            reasons=reasons,
            reading=reading,
        )
        with _importing():
            from nearfit.cli.predict import run
        run(given)


@app.command()
def evaluate(
    model: ModelFile,
    data: Data,
    target: Annotated[Text, _option("The column that holds the truth, if not the one fitted on.", "COL")] = None,
    threshold: Annotated[
        float | None, typer.Option(help="Give precision and recall at this chance.", metavar="P", min=0, max=1)
    ] = None,
    as_json: Json = False,
    separator: Separator = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    dates: Dates = None,
    sheet: Sheet = None,
    header: Header = None,
    keep_rows: KeepRows = False,
    missing: Missing = None,
) -> None:
    """Measure a model on labelled rows."""
    with reporting():
        reading = _read_options(separator, encoding, decimal, dates, sheet, header, keep_rows, missing)
        given = EvaluateOptions(
            model=model, data=data, target=target, threshold=threshold, as_json=as_json, reading=reading
        )
        with _importing():
            from nearfit.cli.evaluate import run
        run(given)


@app.command()
def explain(
    model: ModelFile,
    data: Data,
    row: Annotated[Texts, _option("A row to explain. The first, and the default, is 0. Repeatable.", "N|ID")] = None,
    by: Annotated[Text, _option("The column of IDs in which to look for each --row.", "COL")] = None,
    report: Annotated[Text, _option("Also write a page, with thumbnails of images.", "HTML")] = None,
    separator: Separator = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    dates: Dates = None,
    sheet: Sheet = None,
    header: Header = None,
    keep_rows: KeepRows = False,
    missing: Missing = None,
) -> None:
    """Give the reasons for a prediction, and the training rows most like it."""
    with reporting():
        reading = _read_options(separator, encoding, decimal, dates, sheet, header, keep_rows, missing)
        if by and not row:
            raise ValueError("--by names a column of IDs. Give the ID to explain with --row.")
        given = ExplainOptions(model=model, data=data, rows=row or ["0"], by=by, report=report, reading=reading)
        with _importing():
            from nearfit.cli.explain import run
        run(given)


@app.command()
def audit(
    data: Annotated[str, typer.Argument(metavar="DATA|MODEL", help="Labelled rows as for `fit`, or a saved model.")],
    target: Annotated[Text, _option("The column that holds the labels.", "COL")] = None,
    out: Annotated[Text, _option("Write every finding to a .csv, .xlsx or other table.", "FILE")] = None,
    top: Annotated[int, typer.Option(help="How many of each kind to print.", metavar="N", min=0)] = 5,
    task: Annotated[Task | None, _option("Inferred from the target by default.")] = None,
    drop: Annotated[Texts, _option("Leave this column out. Repeatable.", "COL")] = None,
    categorical: Annotated[Texts, _option("Read this column as categories. Repeatable.", "COL")] = None,
    metric: Annotated[Text, _option("A distance: cosine, levenshtein, dtw, wl, ...", "NAME")] = None,
    encoder: Annotated[Text, _option("For text or images: 'pretrained', a hub name or a folder.", "NAME")] = None,
    separator: Separator = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    dates: Dates = None,
    sheet: Sheet = None,
    header: Header = None,
    keep_rows: KeepRows = False,
    missing: Missing = None,
) -> None:
    """Find likely wrong labels, near-duplicates and outliers."""
    with reporting():
        reading = _read_options(separator, encoding, decimal, dates, sheet, header, keep_rows, missing, categorical)
        task_name = task.name if task else None
        fitting = FitOptions(data, reading, target, task=task_name, drop=drop or [], metric=metric, encoder=encoder)
        with _importing():
            from nearfit.cli.audit import run
        run(AuditOptions(fitting, out, top))


def _print_version(asked: bool) -> None:
    if asked:
        print(f"nearfit {nearfit.__version__}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Options that come before the command."""


def main() -> None:
    """Run the command line."""
    app(prog_name="nearfit")
