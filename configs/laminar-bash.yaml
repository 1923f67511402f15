# The bash loop on every task in tasks/, each in a bubblewrap sandbox.
#
#   hab run -c configs/laminar-bash.yaml
#   hab build && harbor run -c configs/laminar-bash.yaml
#
# Set ANTHROPIC_API_KEY or OPENAI_API_KEY, and HAB_LMNR_PROJECT_API_KEY for traces. See docs/guides/harbor.md.

job_name: laminar-bash
n_attempts: 1
n_concurrent_trials: 4
retry:
  max_retries: 2

environment:
  import_path: hab_harbor:Bubblewrap

datasets:
  - path: tasks

agents:
  - import_path: hab_harbor:Agent
    # With no `model_name: PROVIDER/NAME`, the model is HAB_MODEL, or else the default for the key that is set.
    kwargs:
      # Any other key here is an --option of the harness or its model.
      harness: bash-loop
      max_steps: 120
