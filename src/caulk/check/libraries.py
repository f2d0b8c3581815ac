"""What the rules know about libraries. Patterns match whole dotted names, in which `()` stands for a call's result."""

import re

from caulk.settings import CUDA, JAX, NUMPY, TENSORFLOW, TORCH


def _any(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns))


# Whose settings may be read once a package is imported.
LOADS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("numpy", "gymnasium", "gym", "scipy", "pandas", "matplotlib", "mujoco"), (NUMPY,)),
    **dict.fromkeys(
        ("jax", "flax", "optax", "chex", "distrax", "equinox", "haiku", "rlax", "brax", "gymnax"), (JAX, CUDA, NUMPY)
    ),
    **dict.fromkeys(
        ("torch", "torchvision", "torchrl", "tensordict", "stable_baselines3", "sb3_contrib", "tianshou"),
        (TORCH, CUDA, NUMPY),
    ),
    **dict.fromkeys(("tensorflow", "tf_agents"), (TENSORFLOW, CUDA, NUMPY)),
    "sbx": (JAX, TORCH, CUDA, NUMPY),
}

_SBX_MODEL = r"sbx\.(\w+\.)*(CrossQ|DDPG|DQN|DroQ|PPO|SAC|TD3|TQC)(\.load)?"
SB3_MODEL = _any(
    r"(stable_baselines3|sb3_contrib)\.(\w+\.)*(A2C|ARS|CrossQ|DDPG|\w*DQN|\w*PPO|SAC|TD3|TQC|TRPO)(\.load)?"
)
JIT = _any(r"jax\.(jit|pmap)", r"jax\.experimental\.pjit\.pjit", r"flax\.nnx\.jit", r"equinox\.filter_jit")

# Calls that start a backend, whatever their arguments.
STARTS = {
    JAX: _any(
        r"jax\.((local_)?devices|(local_)?device_count|default_backend|process_(index|count)|device_put|live_arrays)",
        r"jax\.(make_mesh|print_environment_info|(lib\.xla_bridge|extend\.backend)\.get_backend)",
        r"jax\.random\.(PRNGKey|key|split|normal|uniform|randint)",
        r"jax\.numpy\.((as)?array|(zeros|ones|full|empty)(_like)?|arange|(lin|log)space|eye|identity|(u?int|float)\d+)",
        r"jax\.numpy\.([hv]?stack|concatenate|exp|log|sqrt|sin|cos|tanh|sum|mean|dot|matmul|where|clip|tile)",
        r"jax\.(jit|pmap)\(\)",
        _SBX_MODEL,
    ),
    TORCH: _any(r"torch\.cuda\.(init|set_device|current_device|synchronize|mem_get_info|get_device_(name|properties))"),
    TENSORFLOW: _any(r"tensorflow\.(constant|Variable|zeros|ones|convert_to_tensor|random\.(normal|uniform))"),
    CUDA: _any(r"torch\.cuda\.is_available", r"tensorflow\.config\.(experimental\.)?list_physical_devices"),
}

# Calls that start processes, which read the environment anew: the script's own, and a library's env workers.
LAUNCHES = _any(
    r"subprocess\.(run|call|check_call|check_output|Popen)",
    r"os\.(exec\w+|spawn\w+|posix_spawnp?|system|popen)",
    r"(torch\.)?multiprocessing\.(.*\.)?(Process|Pool|spawn|start_processes)",
    r"concurrent\.futures\.(process\.)?ProcessPoolExecutor",
    r"asyncio\.create_subprocess_\w+|ray\.(init|tune\..*)|joblib\.Parallel|submitit\..*Executor",
)
# Commands that scripts call on the side, and for which no memory setting is meant.
TOOLS = re.compile(
    r"\s*(git|nvidia-smi|nvcc|ffmpeg|pip3?|conda|apt(-get)?|wget|curl|tar|(un)?zip|echo|cat|ls|mkdir|rm|cp|mv|pwd|which"
    r"|clear|hostname|free|df|du|tensorboard)(\s|$)"
)
WORKERS = re.compile(
    r"SubprocVecEnv|AsyncVectorEnv|ParallelEnv|(Multi\w*|Async\w*)Collector|num_workers|vectorization_mode"
)

# Calls that run the function that they are given, here and now.
RUNNERS = _any(r"absl\.app\.run|tyro\.cli|fire\.Fire|typer\.run")

CLEANUPS = _any(r"gc\.collect", r"torch\.(cuda(\.memory)?|mps|xpu|accelerator)\.empty_cache", r"jax\.clear_caches")

# Calls that set up an experiment, or run a whole one.
SETS_UP = _any(
    r"torch\.optim\.[A-Z]\w+|optax\.(adamw?|sgd|rmsprop|chain)|flax\..*TrainState\.create|wandb\.init",
    r"gym(nasium)?\.(make|make_vec|vector\.\w+Env)|stable_baselines3\..*\.(make_vec_env|make_atari_env|\w+VecEnv)",
    r"torchrl\..*(Env|Collector)",
    SB3_MODEL.pattern,
    _SBX_MODEL,
)
COLLECTOR = _any(r"torchrl\.collectors\..*\(\)")

# Methods that a library calls at each step or episode, and the classes that they override.
HOOKS = {
    "_on_step": _any(r"(stable_baselines3|sb3_contrib|sbx)\..*Callback"),
    **dict.fromkeys(("step", "reset"), _any(r"gym(nasium)?\.(.*\.)?\w*(Env|Wrapper)")),
    "step_wait": _any(r"stable_baselines3\..*\.Vec\w+"),
    **dict.fromkeys(("_step", "_reset"), _any(r"torchrl\.envs\..*(EnvBase|Transform)")),
}
