# The Pi coding agent on every task in tasks/, each in a Daytona sandbox, which costs money.
#
#   pip install '.[daytona]'
#   DAYTONA_API_KEY=... hab run -c configs/daytona.yaml
#
# Set ANTHROPIC_API_KEY or OPENAI_API_KEY, and HAB_LMNR_PROJECT_API_KEY for traces. See docs/reference/sandboxes.md.

job_name: daytona
n_attempts: 1
n_concurrent_trials: 8
retry:
  max_retries: 2

environment:
  type: daytona
  kwargs:
    # Harbor keeps a sandbox awake while the run lives. If the run dies, Daytona deletes it after this long.
    auto_stop_interval_mins: 15
    auto_delete_interval_mins: 0
    ttl_minutes: 120

datasets:
  - path: tasks

agents:
  - import_path: hab_harbor:Agent
    kwargs:
      harness: pi
