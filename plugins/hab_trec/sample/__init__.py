"""The `sample` source: invented patients and trials, which need no download."""

from collections.abc import Collection, Mapping
from pathlib import Path

import hab
from hab_trec.sample.tables import patients, pool, trials
from hab_trec.sample.to_xml import render


class Sample(hab.Source):
    """Three invented patients and their trials."""

    name = "sample"
    dataset = "HealthAgentBench sample (synthetic, model-written)"
    licence = "MIT"
    credit = "Patients, trials and grades are synthetic and model-written. No clinician has checked them."

    def topics(self) -> Mapping[str, str]:
        return {patient.id: patient.note for patient in patients()}

    def judgments(self) -> Mapping[str, Mapping[str, int]]:
        return {patient.id: pool(patient) for patient in patients()}

    def documents(self, ids: Collection[str]) -> Mapping[str, bytes]:
        return {trial: render(trials()[trial]) for trial in ids if trial in trials()}

    def index(self) -> Path:
        return Path(__file__).with_name("index.jsonl")
