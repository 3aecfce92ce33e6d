"""Output formats: the HTML report, result tables, and figures that span several runs."""
