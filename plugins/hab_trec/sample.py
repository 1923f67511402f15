"""The `sample` source: invented patients and trials, which need no download."""

from collections.abc import Collection, Mapping
from pathlib import Path

import hab
from hab_trec import synthetic as sample


class Sample(hab.Source):
    """Three invented patients and their trials."""

    name = "sample"
    dataset = "HealthAgentBench sample (synthetic, model-written)"
    licence = "MIT"
    credit = "Patients, trials and grades are synthetic and model-written. No clinician has checked them."

    def topics(self) -> Mapping[str, str]:
        return {patient.id: patient.note for patient in sample.patients()}

    def judgments(self) -> Mapping[str, Mapping[str, int]]:
        return {patient.id: sample.pool(patient) for patient in sample.patients()}

    def documents(self, ids: Collection[str]) -> Mapping[str, bytes]:
        trials = sample.trials()
        return {trial: sample.render(trials[trial]) for trial in ids if trial in trials}

    def index(self) -> Path:
        return Path(sample.__file__).with_name("index.jsonl")
