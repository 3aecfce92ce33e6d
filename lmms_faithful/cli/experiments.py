"""The `align` and `study` commands."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from lmms_faithful.experiments.align.results import Alignment
    from lmms_faithful.experiments.study.results import Study

OutputOption = Annotated[
    Path, typer.Option(help="Output directory. Steps that it has already finished are reused.")
]
ModelOption = Annotated[
    str | None,
    typer.Option(help="Hub id or directory of the base model.", show_default="the recipe's"),
]
RecipeJudgeOption = Annotated[
    str | None,
    typer.Option(
        help="Judge to use: local or a litellm model id.",
        show_default="the recipe's, or FAITHFUL_JUDGE",
    ),
]
AccelerateConfigOption = Annotated[
    str | None,
    typer.Option(
        help="Path of an accelerate config file, or a built-in config such as ddp.",
        show_default="accelerate's",
    ),
]
NumProcessesOption = Annotated[
    int | None, typer.Option(min=1, help="Number of processes that accelerate launches.")
]


def run_alignment(
    config: Annotated[
        str,
        typer.Option(
            help="Recipe: a YAML file, or the built-in smolvlm, smolvlm-study or chart-paper."
        ),
    ],
    output: OutputOption,
    stages: Annotated[
        list[str] | None,
        typer.Option(
            help="Comma-separated stages, such as sft1,dpo. Repeat the option to add ablations.",
            show_default="the recipe's",
        ),
    ] = None,
    transfer: Annotated[
        str | None,
        typer.Option(help="Additional chart rows on which to evaluate the first and last stage."),
    ] = None,
    model: ModelOption = None,
    judge: RecipeJudgeOption = None,
    accelerate_config: AccelerateConfigOption = None,
    num_processes: NumProcessesOption = None,
) -> None:
    """Train a model in stages to explain charts faithfully.

    The model is evaluated after each stage.
    """
    from lmms_faithful.experiments.align.pipeline import align

    result = align(
        config,
        output=output,
        accelerate_config=accelerate_config,
        num_processes=num_processes,
        model=model,
        judge=judge,
        transfer=transfer,
        stages=stages[0] if stages else None,
        ablations=stages[1:] if stages else None,
    )
    _print_result(result)


def run_study(
    config: Annotated[
        str, typer.Option(help="Recipe: a YAML file, or the built-in smolvlm or mmmc-paper.")
    ],
    output: OutputOption,
    root: Annotated[
        Path | None,
        typer.Option(
            help="Directory that contains the recipe's annotations and images.",
            show_default="the working directory",
        ),
    ] = None,
    validation: Annotated[
        bool,
        typer.Option(
            "--validation",
            help="Evaluate on a third of the training images, for tuning hyperparameters.",
        ),
    ] = False,
    model: ModelOption = None,
    judge: RecipeJudgeOption = None,
    accelerate_config: AccelerateConfigOption = None,
    num_processes: NumProcessesOption = None,
) -> None:
    """Compare prompting, SFT and RL on modality conflict.

    Each trained method runs with several seeds.
    """
    from lmms_faithful.experiments.study.pipeline import study

    result = study(
        config,
        output=output,
        accelerate_config=accelerate_config,
        num_processes=num_processes,
        model=model,
        judge=judge,
        root=root,
        validation=validation or None,
    )
    _print_result(result)


def _print_result(result: "Alignment | Study") -> None:
    from lmms_faithful.reporting.tables import format_tables

    print(format_tables(result.build_tables()), flush=True)
    for note in (*result.collect_notes(), f"Tables, figures and model paths: {result.directory}"):
        typer.echo(note, err=True)
