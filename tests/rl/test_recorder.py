import gymnasium as gym
import numpy as np
import pytest

from caulk.rl import Recorder


def left(obs):
    return np.zeros(1, int)


def test_it_evaluates_at_intervals_on_the_same_episodes():
    with Recorder(gym.make("CartPole-v1"), left, 100, episodes=3, seed=1) as recorder:
        results = list(filter(None, map(recorder.step, range(0, 330, 30))))
    assert [result.step for result in results] == [0, 120, 210, 300]
    assert all(result.returns == result.lengths == results[0].returns for result in results)
    assert 5 < results[0].mean_return < 15 and results[0].video is None
    with pytest.raises(RuntimeError, match="closed"):
        recorder.evaluate()


def test_state_starts_afresh_and_an_endless_episode_is_cut():
    ages = []

    def recurrent(obs, age):
        ages.append(int(age[0]))
        return np.zeros((1, 1), np.float32), age + 1

    recorder = Recorder(gym.make("Pendulum-v1").unwrapped, recurrent, 1, episodes=2, max_steps=3, state=np.zeros(1))
    assert recorder.evaluate().lengths == [3, 3] and ages == [0, 1, 2] * 2


def test_bad_input(tmp_path):
    with pytest.raises(ValueError, match="render_mode='rgb_array'"):
        Recorder(gym.make("CartPole-v1"), left, 1, video=tmp_path)
    with pytest.raises(TypeError, match="plain"):
        Recorder(gym.make_vec("CartPole-v1"), left, 1)
    with pytest.raises(ValueError, match="first axis"):
        Recorder(gym.make("CartPole-v1"), lambda obs: 0, 1).evaluate()


@pytest.mark.frameworks
@pytest.mark.parametrize("frames", [20_000, pytest.param(100_000, marks=pytest.mark.slow)])
def test_video_has_every_frame_and_takes_the_same_memory_at_any_length(project, frames):
    project.write(f"""
        import av, caulk, gymnasium as gym, numpy as np
        from caulk.rl import Recorder
        class Fading(gym.Env):
            render_mode, peak = "rgb_array", 0
            def reset(self, seed=None):
                self.time = 0
                return np.zeros(1), {{}}
            def step(self, action):
                self.time += 1
                if self.time % 50 == 0:
                    self.peak = max(self.peak, caulk.metrics()["memory/host_mb"])
                return np.zeros(1), 1, self.time == self.length, False, {{"score": np.int64(7), "frame": np.ones(3)}}
            def render(self):
                return np.full((47, 33, 3), self.time % 200, np.uint8).transpose(1, 0, 2)
        env, peaks = Fading(), []
        recorder = Recorder(env, lambda obs: obs, 1, episodes=1, video="videos")
        for env.length in (100, 100, {frames}):
            result = recorder.evaluate()
            peaks.append(env.peak)
        assert result.infos == [{{"score": 7}}] and result.video.name == "step-000000000-2.mp4"
        with av.open(result.video) as video:
            levels = [frame.to_ndarray(format="rgb24")[5, 5, 0] for frame in video.decode()]
        assert len(levels) == {frames} + 1 and abs(int(levels[150]) - 150) < 6
        print(peaks[2] - peaks[1])
    """)
    done = project.python("train.py")
    assert done.returncode == 0 and float(done.stdout) < 1, done.stderr


@pytest.mark.frameworks
def test_each_modules_mode_comes_back_and_no_cache_is_flushed(project):
    project.write("""
        import gc, gymnasium as gym, pytest, torch
        from caulk.rl import Recorder
        torch.cuda.empty_cache = gc.collect = None
        class Policy(torch.nn.Sequential):
            def act(self, obs):
                assert not any(part.training for part in self.modules()) and not torch.is_grad_enabled()
                if self.fails:
                    raise KeyError
                return self(obs).argmax(1)
        net = Policy(torch.nn.Linear(4, 2), torch.nn.Dropout().eval())
        for options in (dict(policy=net.act), dict(policy=lambda obs: net.act(obs), model=net)):
            recorder = Recorder(gym.make("CartPole-v1"), every=1, output="torch", **options)
            net.fails = False
            recorder.evaluate()
            net.fails = True
            with pytest.raises(KeyError):
                recorder.evaluate()
            print([part.training for part in net.modules()])
    """)
    assert project.python("train.py").stdout == "[True, True, False]\n" * 2
