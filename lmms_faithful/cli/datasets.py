"""The `build conflicts`, `build charts` and `review` commands."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from lmms_faithful.cli.options import JudgeOption

DatasetOutputOption = Annotated[Path, typer.Option(help="Directory to write the dataset to.")]
SeedOption = Annotated[int, typer.Option(help="Random seed. The same seed gives the same files.")]


def build_conflict_dataset(
    annotations: Annotated[
        Path,
        typer.Option(
            help="Annotation file: COCO instances, GQA scene graphs or Visual Genome's "
            "objects.json."
        ),
    ],
    output: DatasetOutputOption,
    images: Annotated[
        Path | None,
        typer.Option(help="Directory of the annotated images. Without it, rows have no image."),
    ] = None,
    writer: Annotated[
        str, typer.Option(help="Writer of the questions: templates or a litellm model id.")
    ] = "templates",
    types: Annotated[
        str, typer.Option(help="Comma-separated conflict types to generate.")
    ] = "object,attribute,relation",
    pairs_per_image: Annotated[
        int, typer.Option(min=1, help="Maximum number of question pairs per image.")
    ] = 4,
    test_share: Annotated[
        float, typer.Option(min=0, max=1, help="Fraction of the images that go to test.jsonl.")
    ] = 0.1,
    same_wording: Annotated[
        bool,
        typer.Option(
            "--same-wording", help="Use the train split's question templates in the test split."
        ),
    ] = False,
    limit: Annotated[
        int | None, typer.Option(min=1, help="Maximum total number of question pairs.")
    ] = None,
    seed: SeedOption = 0,
) -> None:
    """Build conflict and clean question pairs from annotations."""
    from lmms_faithful.datasets.conflicts.builder import build_conflicts
    from lmms_faithful.datasets.conflicts.card import extract_card_summary
    from lmms_faithful.datasets.conflicts.options import ConflictBuildOptions

    conflict_types = tuple(sorted(set(types.lower().replace(",", " ").split())))
    options = ConflictBuildOptions(
        writer, conflict_types, pairs_per_image, test_share, same_wording, limit, seed
    )
    card = build_conflicts(annotations, images, output, options)
    print(extract_card_summary(card), end="")
    print(f"Wrote {output}. To review its pairs: lmms-faithful review {output}")


def build_chart_dataset(
    output: DatasetOutputOption,
    source: Annotated[
        str | None,
        typer.Option(
            help="File of chart rows, or the name of a chart task.", show_default="generated charts"
        ),
    ] = None,
    charts: Annotated[
        int | None,
        typer.Option(
            min=1,
            help="Number of charts in the train split.",
            show_default="250 generated, or all of --source",
        ),
    ] = None,
    questions: Annotated[
        int, typer.Option(min=1, help="Number of questions to generate per table.")
    ] = 1,
    teacher: Annotated[
        str | None, typer.Option(help="litellm id of a vision model that writes the explanations.")
    ] = None,
    judge: JudgeOption = None,
    seed: SeedOption = 0,
    read_all: Annotated[
        bool,
        typer.Option("--read-all", help="Begin each explanation with all values of its series."),
    ] = False,
) -> None:
    """Build verified chart explanations for training.

    Only explanations that are correct and verified by the judge are kept.
    """
    from judges.settings import read_settings
    from lmms_faithful.datasets.charts.builder import build_charts
    from lmms_faithful.datasets.charts.explanation_sources import ChartRecipe

    recipe = ChartRecipe(
        source=source,
        charts=charts,
        questions=questions,
        teacher=teacher,
        seed=seed,
        read_all=read_all,
    )
    record = build_charts(recipe, output, read_settings(judge=judge))
    for cause, count in record.dropped.items():
        print(f"Dropped {count:,}: {cause}")
    print(f"{record.rows['train']:,} train and {record.rows['test']:,} test rows: {output}")


def review_dataset(
    dataset: Annotated[Path, typer.Argument(help="Directory that `build conflicts` wrote.")],
    output: Annotated[
        Path | None,
        typer.Option(help="Path of the review page to write.", show_default="DATASET/review.html"),
    ] = None,
    limit: Annotated[int, typer.Option(min=1, help="Maximum number of pairs to show.")] = 500,
    split: Annotated[
        Literal["train", "test"] | None, typer.Option(help="Show only the pairs of this split.")
    ] = None,
    include_decided: Annotated[
        bool, typer.Option("--all", help="Also show decided pairs, to change their decisions.")
    ] = False,
    decisions: Annotated[
        Path | None,
        typer.Option(help="Decisions file saved from the review page, to apply to the dataset."),
    ] = None,
) -> None:
    """Keep, fix or drop the pairs of a built conflict dataset.

    Without --decisions, write a page that shows each pair beside its image.
    """
    from lmms_faithful.datasets.review.conflicts import apply_decisions, write_conflict_review

    if decisions:
        counts = apply_decisions(dataset, decisions).reviewed
        print(f"{dataset}: {counts['keep']} kept, {counts['fix']} fixed, {counts['drop']} dropped.")
    if output or not decisions:
        page = output or dataset / "review.html"
        pair_count = write_conflict_review(
            dataset, page, limit, split, include_decided=include_decided
        )
        print(f"Open {page} to review {pair_count} pairs. Then run:")
        print(f"  lmms-faithful review {dataset} --decisions decisions.jsonl")
