"""The years of TREC's Clinical Trials track."""

import functools
from pathlib import Path

from hab.files.downloads import Download
from hab_matching.index import PUBLISHED
from hab_trec.source import TrecSource

_NIST = "https://trec.nist.gov/data/trials"
_ZIPS_2021 = [f"https://www.trec-cds.org/2021_data/ClinicalTrials.2021-04-27.part{n}.zip" for n in range(1, 6)]
_ZIPS_2023 = [f"https://www.trec-cds.org/2023_data/ClinicalTrials.2023-05-08.trials{n}.zip" for n in range(6)]


class _Year(TrecSource):
    """The published tasks have each note's white space collapsed, and their bytes must not change."""

    @functools.cached_property
    def _topics(self) -> dict[str, str]:
        from hab_matching.sources.topics import QUESTIONNAIRE, read_topics
        from hab_matching.text import collapse

        return {
            topic: "\n".join(map(collapse, text.split("\n"))) if text.startswith(QUESTIONNAIRE) else collapse(text)
            for topic, text in read_topics(self._topics_file).items()
        }


def _year(year: int, *, topics: str, qrels: str, zips: list[str], index: Path | None = None) -> TrecSource:
    return _Year(
        name=f"trec-{year}",
        year=year,
        dataset=f"TREC Clinical Trials {year}",
        dataset_url=f"https://www.trec-cds.org/{year}.html",
        licence="TREC's patient notes and judgments may not be redistributed. Trial records: ClinicalTrials.gov.",
        credit="Topics and judgments: NIST's TREC Clinical Trials track and its assessors.",
        topics=Download(f"{_NIST}/topics{year}.xml", topics),
        qrels=Download(f"{_NIST}/qrels{year}.txt", qrels),
        trials=zips,
        index=index,
    )


def years() -> list[TrecSource]:
    return [
        _year(
            2021,
            topics="94bda921ce7c40a0353f251abb2ea938c77331759a9f83a36abd145ab5840aca",
            qrels="ba7a2cddc90285e75cd76adcd483394a6c9bacf7017113222058ba6537e6d8ac",
            zips=_ZIPS_2021,
            index=PUBLISHED,
        ),
        _year(
            2022,
            topics="c5d37709ba14f6cb341b0bea35a7f43bd1cf93647f939659667975229a7abe91",
            qrels="e569a531489e03f7b1fab03fe169c8ea66f4a59e8180fa9858b1a6e4bdcb0c5c",
            zips=_ZIPS_2021,
            index=PUBLISHED,
        ),
        _year(
            2023,
            topics="12987f6311f518fa64abe41ada207a442e4deb72e7926f5185b2be82e29ac122",
            qrels="4f0cd4ad573e37d08002fb401bb7ab22a643537753880d9427c96119696582a3",
            zips=_ZIPS_2023,
        ),
    ]
