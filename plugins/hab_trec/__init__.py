"""Sources of judged clinical trials: TREC's years, and an invented sample."""

import hab
from hab.files.downloads import Download
from hab_trec.source import TrecSource

__all__ = ["Download", "TrecSource"]


@hab.hookimpl
def hab_sources() -> list[hab.Source]:
    from hab_trec.sample import Sample
    from hab_trec.years import years

    return [*years(), Sample()]
