"""The report's main analyses as SQL over the exported tables."""

from importlib import resources

ANALYSES = ("profile", "traffic", "collective_waits")
TABLES = ("calls", "messages", "receives", "collectives")


def text(analysis: str) -> str:
    """The query, which reads some of `TABLES`."""
    if analysis not in ANALYSES:
        raise ValueError(f"there is no analysis {analysis!r}; try one of {', '.join(ANALYSES)}")
    return (resources.files(__name__) / f"{analysis}.sql").read_text(encoding="utf-8")
