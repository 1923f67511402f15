# containers.py adds this to Harbor's Compose files.
services:
  main:
    network_mode: none
    pids_limit: 1024
    stop_grace_period: 1s
    # Unlike Harbor's `sleep infinity`, this reaps orphans, survives `kill -9 -1`, and ends after a day.
    command: ["bash", "-c", "trap exit TERM; while ((SECONDS < 86400)); do sleep 60 & wait; done"]
