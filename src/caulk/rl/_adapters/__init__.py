"""The replay buffer's store as other libraries want it: Stable-Baselines3 and SBX, also under --fix, and TorchRL."""
