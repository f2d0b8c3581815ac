"""Records 40 random CartPole episodes. Its memory climbs on Gymnasium 1.1.1, and is flat on 1.4.0."""

import gymnasium as gym

env = gym.make("CartPole-v1", render_mode="rgb_array")
env = gym.wrappers.RecordVideo(env, "videos", episode_trigger=lambda episode: True)
env.action_space.seed(0)
for episode in range(40):
    env.reset(seed=episode)
    done = False
    while not done:
        _, _, terminated, truncated, _ = env.step(env.action_space.sample())
        done = terminated or truncated
env.close()
