"""What AWS, Google Cloud and Azure add to a model's API: their addresses, credentials and request formats."""
