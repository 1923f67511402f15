# The Pi coding agent on every task in tasks/, each in a pod on Google Kubernetes Engine, which costs money.
#
#   pip install '.[gke]'
#   gcloud container clusters get-credentials CLUSTER --region REGION
#   hab run -c configs/kubernetes.yaml
#
# Set ANTHROPIC_API_KEY or OPENAI_API_KEY, and HAB_LMNR_PROJECT_API_KEY for traces. See docs/reference/sandboxes.md.

job_name: kubernetes
n_attempts: 1
n_concurrent_trials: 16
retry:
  max_retries: 2

environment:
  # Harbor's `gke`, with a network policy that seals each pod and a deadline that ends it.
  import_path: hab_harbor.gke:Gke
  # Replace these with your own. The cluster must enforce network policies, as Autopilot does.
  kwargs:
    project_id: my-project
    cluster_name: my-cluster
    region: us-central1
    namespace: default
    registry_location: us-central1
    registry_name: my-images
    memory_limit_multiplier: 1

datasets:
  - path: tasks

agents:
  - import_path: hab_harbor:Agent
    kwargs:
      harness: pi
