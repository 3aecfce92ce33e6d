"""The Python API. Each name is imported on first use, so that `--help` is instant."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from faithful_core.errors import UserError as UserError
    from lmms_eval_tasks.runs import read_run as read_run
    from lmms_faithful.analysis.alignment_tax import alignment_tax as alignment_tax
    from lmms_faithful.analysis.audit import audit as audit
    from lmms_faithful.analysis.audit import compare_judges as compare_judges
    from lmms_faithful.analysis.audit_labels import draw_audit as draw_audit
    from lmms_faithful.analysis.compare import compare as compare
    from lmms_faithful.experiments.align.pipeline import align as align
    from lmms_faithful.experiments.study.pipeline import study as study
    from lmms_faithful.leaderboards.site import leaderboard as leaderboard
    from lmms_faithful.leaderboards.submission import submit as submit
    from lmms_faithful.reporting.html_report import report as report
    from lmms_faithful.rewards import make_reward as make_reward
    from lmms_faithful.scoring import dry_run as dry_run
    from lmms_faithful.scoring import score as score

    __version__: str

_MODULE_BY_EXPORT = {
    "UserError": "faithful_core.errors",
    "align": "lmms_faithful.experiments.align.pipeline",
    "alignment_tax": "lmms_faithful.analysis.alignment_tax",
    "audit": "lmms_faithful.analysis.audit",
    "compare": "lmms_faithful.analysis.compare",
    "compare_judges": "lmms_faithful.analysis.audit",
    "draw_audit": "lmms_faithful.analysis.audit_labels",
    "dry_run": "lmms_faithful.scoring",
    "leaderboard": "lmms_faithful.leaderboards.site",
    "make_reward": "lmms_faithful.rewards",
    "read_run": "lmms_eval_tasks.runs",
    "report": "lmms_faithful.reporting.html_report",
    "score": "lmms_faithful.scoring",
    "study": "lmms_faithful.experiments.study.pipeline",
    "submit": "lmms_faithful.leaderboards.submission",
}
__all__ = list(_MODULE_BY_EXPORT)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        from importlib import metadata

        return metadata.version("lmms-faithful")
    if name not in _MODULE_BY_EXPORT:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULE_BY_EXPORT[name]), name)
