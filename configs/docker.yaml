# The Pi coding agent on every task in tasks/, each in a Docker container with no network.
#
#   hab run -c configs/docker.yaml
#
# Set ANTHROPIC_API_KEY or OPENAI_API_KEY, and HAB_LMNR_PROJECT_API_KEY for traces. See docs/reference/sandboxes.md.

job_name: docker
n_attempts: 1
n_concurrent_trials: 4
retry:
  max_retries: 2

environment:
  # For Podman: hab_harbor.containers:Podman
  import_path: hab_harbor.containers:Docker

datasets:
  - path: tasks

agents:
  - import_path: hab_harbor:Agent
    kwargs:
      harness: pi
