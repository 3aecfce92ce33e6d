"""Write runs as one HTML file with their metrics, figures and samples."""

import base64
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from multiprocessing.pool import ThreadPool
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import yaml

from faithful_core.errors import InvalidArgumentError, UserError
from faithful_core.images import encode_data_url, open_image
from faithful_core.plotting import FigureFormat, Plot, save_plots
from lmms_eval_tasks.registry import find_view
from lmms_eval_tasks.runs import Run, RunRecord
from lmms_eval_tasks.view import View
from lmms_faithful.reporting.pages import HTML_SUFFIXES, render_page
from lmms_faithful.reporting.run_warnings import find_run_warnings
from lmms_faithful.reporting.sample_views import SampleViewBuilder
from lmms_faithful.reporting.training_curves import plot_training_curves
from lmms_faithful.run_sources import RunSource, StrPath, get_model_name, load_scored_runs

# Thumbnails share one pixel budget, which keeps a report with 2,000 images at about 40 MB.
_TOTAL_PIXEL_BUDGET = 200_000_000
_MIN_THUMBNAIL_SIDE = 128
_MAX_THUMBNAIL_SIDE = 800


class _EmbeddedFigure(NamedTuple):
    plot: Plot
    data_url: str


@dataclass(frozen=True)
class _RunSection:
    """What the page displays about one run, above its samples."""

    model: str
    record: RunRecord
    view: View
    warnings: list[str]
    figures: list[_EmbeddedFigure]
    provenance: dict[str, object]


def report(
    runs: RunSource | Iterable[RunSource],
    output: StrPath = "report.html",
    *,
    figures: StrPath | None = None,
    figure_format: FigureFormat = "png",
    training: Iterable[StrPath] = (),
) -> Path:
    """Write an HTML report that opens offline, and return its path.

    Args:
        runs: Runs, or directories that contain runs. A menu lists them, a directory's newest first.
        output: The HTML file to write.
        figures: A directory in which to also save the figures. Several runs get a subdirectory
            each.
        figure_format: png, svg or pdf.
        training: Output directories of trainers, whose curves are added to the report.
    """
    path = Path(output)
    if path.suffix.lower() not in HTML_SUFFIXES:
        raise InvalidArgumentError("output", f"must end in .html, got {output}.")
    loaded_runs = _load_runs([runs] if isinstance(runs, Run | str | PathLike) else runs)
    curves = plot_training_curves(map(Path, training))
    builder = SampleViewBuilder()
    views_by_run = [
        builder.build_views(find_view(run.record.benchmark), run.samples) for run in loaded_runs
    ]
    thumbnails = _encode_thumbnails(list(builder.image_indices))
    unreadable_images = {
        image for image, index in builder.image_indices.items() if not thumbnails[index]
    }
    sections = [_build_section(run, unreadable_images) for run in loaded_runs]
    render_page(
        "report.html",
        path,
        sections=sections,
        curves=_embed_figures(curves),
        images=thumbnails,
        data={
            "runs": [list(map(vars, sample_views)) for sample_views in views_by_run],
            "tables": [table.model_dump() for table in builder.table_indices],
        },
    )
    if figures is not None:
        save_plots(curves, Path(figures), figure_format)
        for number, section in enumerate(sections, 1):
            subdirectory = f"{number}_{section.record.task}" if len(sections) > 1 else ""
            plots = (figure.plot for figure in section.figures)
            save_plots(plots, Path(figures, subdirectory), figure_format)
    return path


def _load_runs(sources: Iterable[RunSource]) -> list[Run]:
    runs = [
        run
        for source in sources
        for run in sorted(
            load_scored_runs(source), key=lambda run: run.record.created, reverse=True
        )
    ]
    if not runs:
        raise InvalidArgumentError("runs", "there is no run to report on.")
    return runs


def _build_section(run: Run, unreadable_images: Collection[str]) -> _RunSection:
    view = find_view(run.record.benchmark)
    details = run.record.model_dump(
        mode="json", exclude={"format", "status", "metrics"}, exclude_none=True
    )
    return _RunSection(
        model=get_model_name(run),
        record=run.record,
        view=view,
        warnings=list(_find_warnings(run, unreadable_images)),
        figures=_embed_figures(view.plot_run(run)),
        provenance={
            name: yaml.safe_dump(value, sort_keys=False).strip()
            if isinstance(value, dict)
            else value
            for name, value in details.items()
            if value
        },
    )


def _find_warnings(run: Run, unreadable_images: Collection[str]) -> Iterator[str]:
    row_count, dataset_size = len(run.samples), run.record.dataset.rows
    if row_count < dataset_size:
        yield f"This run covers {row_count:,} of the dataset's {dataset_size:,} rows."
    yield from find_run_warnings(run)
    images = (sample.get("image") for sample in run.samples)
    if paths := [image for image in images if image in unreadable_images]:
        yield f"The image of {len(paths):,} of {row_count:,} rows is unreadable, first {paths[0]}."


def _embed_figures(plots: Iterable[Plot]) -> list[_EmbeddedFigure]:
    return [
        _EmbeddedFigure(
            plot, f"data:image/svg+xml;base64,{base64.b64encode(plot.render('svg')).decode()}"
        )
        for plot in plots
    ]


def _encode_thumbnails(paths: Sequence[str]) -> list[str]:
    """Return a data URL per image, or "" if it is unreadable, as after moving a run elsewhere."""
    side = math.isqrt(_TOTAL_PIXEL_BUDGET // max(1, len(paths)))
    side = max(_MIN_THUMBNAIL_SIDE, min(_MAX_THUMBNAIL_SIDE, side))

    def encode_thumbnail(path: str) -> str:
        try:
            # A JPEG that decodes to nearly `side` is not resampled, which is the costliest step.
            return encode_data_url(open_image(Path(path), draft_side=2 * side // 3), side)
        except UserError:
            return ""

    with ThreadPool() as pool:  # Unlike an executor, it submits chunks, not a future per image.
        return pool.map(encode_thumbnail, paths)
