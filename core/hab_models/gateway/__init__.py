"""The gateway: a recording proxy to the model, for agents that bring their own client."""
