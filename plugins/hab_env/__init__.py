"""An environment for reinforcement learning: the tasks, tools, seal, scorer and record of `hab run`, in your loop."""

from hab_env.environment import Environment
from hab_env.episode import Episode
from hab_env.episode_attempt import Result

__all__ = ["Environment", "Episode", "Result"]
