"""The environments with pictures, which are the same for every side."""

import gymnasium
import numpy as np
from gymnasium import wrappers


def pong() -> gymnasium.Env:
    """Four grey frames of 84 by 84, each after four of the game's."""
    import ale_py

    gymnasium.register_envs(ale_py)
    game = wrappers.AtariPreprocessing(gymnasium.make("ALE/Pong-v5", frameskip=1))
    return wrappers.FrameStackObservation(game, 4)


def breakout() -> gymnasium.Env:
    """MinAtar's, as four channels of 10 by 10."""
    from minatar.gym import BaseEnv

    game = BaseEnv("breakout", use_minimal_action_set=True)
    space = gymnasium.spaces.Box(0, 1, (10, 10, 4), np.uint8)
    return wrappers.TransformObservation(game, lambda picture: picture.astype(np.uint8), space)
