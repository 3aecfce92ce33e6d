"""Options and arguments that commands of several modules share."""

from pathlib import Path
from typing import Annotated

import typer

RunArgument = Annotated[
    Path, typer.Argument(help="Run directory, or a directory that contains exactly one run.")
]
JudgeOption = Annotated[
    str | None,
    typer.Option(help="Judge to use: local or a litellm model id.", show_default="FAITHFUL_JUDGE"),
]
