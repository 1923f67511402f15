"""`harbor run --plugin hab`: each trial is recorded and delivered as it ends, whichever agent made it."""

from typing import override

from harbor.job import Job
from harbor.models.job.plugin import BaseJobPlugin
from harbor.models.job.result import JobResult
from harbor.trial.hooks import TrialHookEvent

import hab
from hab.terminal import say
from hab_engine.delivery import check_sinks
from hab_harbor.jobs import live
from hab_harbor.jobs.finished import finished_trials, is_attempt
from hab_harbor.jobs.settings import agent_settings


class Recorder(BaseJobPlugin):
    """Harbor deletes a trial's folder before it retries, and calls these hooks before that."""

    @override
    async def on_job_start(self, job: Job) -> None:
        self._job_dir = job.job_dir
        with live.end_job_on_error():
            for agent in job.config.agents:
                # Register the keys among these, so that they are redacted from the record.
                for name, value in agent_settings(agent).env.items():
                    if name.startswith("HAB_LMNR_"):
                        live.set_variables({name: value})
                    elif not name.endswith(("URL", "ENDPOINT", "MODEL")):
                        hab.keep_secret(value)
            check_sinks()
            if earlier := next(finished_trials(job.job_dir), None):
                await live.record_of(earlier[1].config.model_copy(update={"trials_dir": job.job_dir}))
        job.on_trial_started(self._on_start).on_trial_ended(self._on_end)

    @override
    async def on_job_end(self, job_result: JobResult) -> None:
        await live.close(self._job_dir)

    async def _on_start(self, event: TrialHookEvent) -> None:
        """Check that the run can be written before any money is spent on the agent."""
        if is_attempt(event.config):
            with live.end_job_on_error():
                (await live.record_of(event.config)).task(event.result)

    async def _on_end(self, event: TrialHookEvent) -> None:
        if is_attempt(event.config):
            record = await live.record_of(event.config)
            try:
                await record.take(event.config.trials_dir / event.trial_name, event.result)
            except Exception as error:
                # Raising here would end the other trials too.
                say(f"hab: {event.trial_name} is not recorded ({error!r}). Try `hab push {record.job_dir}` later.")
