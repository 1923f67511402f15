# containers.py adds this to Harbor's Compose files.
services:
  main:
    network_mode: none
    pids_limit: 1024
    # Compose would copy the host's proxies here, with their passwords.
    environment:
      {HTTP_PROXY: "", HTTPS_PROXY: "", FTP_PROXY: "", ALL_PROXY: "", NO_PROXY: "",
       http_proxy: "", https_proxy: "", ftp_proxy: "", all_proxy: "", no_proxy: ""}
    stop_grace_period: 1s
    # Unlike Harbor's `sleep infinity`, this reaps orphans, survives `kill -9 -1`, and ends after a day.
    command: ["bash", "-c", "trap exit TERM; while ((SECONDS < 86400)); do sleep 60 & wait; done"]
