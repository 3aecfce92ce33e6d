"""Seeded charts with exact tables, and questions whose explanations are true by construction."""

from collections.abc import Iterator
from pathlib import Path
from random import Random

from faithful_core.files import write_atomically
from faithful_core.hashing import hash_json
from judges.charts.evidence import Evidence
from lmms_eval_tasks.charts.generator.drawing import STYLE_VERSION, draw_chart
from lmms_eval_tasks.charts.generator.questions import ClaimKind, generate_questions
from lmms_eval_tasks.charts.generator.tables import format_table_csv, generate_charts
from lmms_eval_tasks.data.row import Row
from lmms_eval_tasks.data.splits import SplitName


def generated_rows(
    split: SplitName,
    charts: int,
    seed: int,
    images: Path,
    *,
    questions: int = 1,
    kind: ClaimKind | None = None,
    plant: bool = False,
    read_all: bool = False,
) -> Iterator[Row]:
    """Generate charts, and yield a row with an `explanation` for each question about them.

    Args:
        split: The split to draw from. The splits have no chart in common, whatever their seeds.
        charts: The number of charts.
        seed: The random seed.
        images: The directory that the images are written to.
        questions: The maximum number of questions per chart.
        kind: The only kind of question to ask. A chart that allows none, as a pie chart allows no
            trend, gives no row.
        plant: Whether each row is also a preference pair. `chosen` is the explanation, and
            `rejected` is the same text with one false claim, which is stored in `planted`.
        read_all: Whether an explanation begins by listing every value of its series.
    """
    for chart_number, chart in enumerate(generate_charts(split, charts, seed), 1):
        evidence = chart.model_dump(mode="json")
        image_path = _save_image(chart, images)
        rng = Random(f"{seed} {split} {chart_number}")
        for example in generate_questions(chart, rng, questions, kind, read_all=read_all):
            columns: dict[str, object] = {
                "image": str(image_path),
                **example.columns,
                "title": chart.title,
                "table": format_table_csv(chart),
                "evidence": evidence,
                "evidence_source": "generator",
            }
            if plant:
                columns["chosen"] = example.explanation
                columns["rejected"] = example.unfaithful_explanation
                columns["planted"] = example.false_claim
            yield Row(columns, f"Generated {split} chart {chart_number}")


def _save_image(chart: Evidence, image_directory: Path) -> Path:
    """Draw `chart` into a file named by its content hash, unless the file exists."""
    path = image_directory / f"{hash_json(STYLE_VERSION, chart.model_dump())[:16]}.png"
    if not path.exists():
        write_atomically(path, draw_chart(chart))
    return path
