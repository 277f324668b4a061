"""Stable-Baselines3, sb3-contrib or SBX, with the shared settings or RL Baselines3 Zoo's."""

import importlib
import runpy
import time

import torch
from common import Race, arguments, report
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize, sync_envs_normalization

# fmt: off
WIDE = dict(net_arch=[256, 256])
REPLAY = dict(n_envs=32, train_freq=1, gradient_steps=32, buffer_size=100_000, learning_starts=0,
              policy_kwargs=WIDE)
SHARED = {
    "ppo CartPole-v1": dict(n_envs=16, n_steps=128, batch_size=512, n_epochs=4),
    "dqn CartPole-v1": dict(REPLAY, batch_size=128, target_update_interval=1024),
    "sac Pendulum-v1": dict(REPLAY, batch_size=256),
    "ppo ALE/Pong-v5": dict(n_envs=8, n_steps=128, n_epochs=4, batch_size=256, clip_range=0.1,
                            learning_rate=2.5e-4, ent_coef=0.01),
    "dqn ALE/Pong-v5": dict(n_envs=8, buffer_size=100_000, learning_starts=0, batch_size=32,
                            train_freq=4, gradient_steps=8, target_update_interval=1000),
}
LANDER = dict(learning_rate=6.3e-4, batch_size=128, buffer_size=50_000, learning_starts=0,
              target_update_interval=250, train_freq=4, gradient_steps=-1,
              exploration_fraction=0.12, exploration_final_eps=0.1, policy_kwargs=WIDE)
ZOO = {
    "ppo CartPole-v1": dict(n_envs=8, n_steps=32, batch_size=256, gae_lambda=0.8, gamma=0.98,
                            n_epochs=20, learning_rate=lambda left: 1e-3 * left,
                            clip_range=lambda left: 0.2 * left),
    "ppo Acrobot-v1": dict(normalize=True, n_envs=16, n_steps=256, gae_lambda=0.94, n_epochs=4),
    "ppo MountainCar-v0": dict(normalize=True, n_envs=16, n_steps=16, gae_lambda=0.98, n_epochs=4),
    "ppo Pendulum-v1": dict(n_envs=4, n_steps=1024, gamma=0.9, learning_rate=1e-3, use_sde=True,
                            sde_sample_freq=4),
    "ppo LunarLander-v3": dict(n_envs=16, n_steps=1024, gae_lambda=0.98, gamma=0.999, n_epochs=4,
                               ent_coef=0.01),
    "dqn CartPole-v1": dict(learning_rate=2.3e-3, batch_size=64, buffer_size=100_000,
                            learning_starts=1000, target_update_interval=10, train_freq=256,
                            gradient_steps=128, exploration_fraction=0.16,
                            exploration_final_eps=0.04, policy_kwargs=WIDE),
    "dqn Acrobot-v1": LANDER,
    "dqn MountainCar-v0": dict(learning_rate=4e-3, batch_size=128, buffer_size=10_000,
                               learning_starts=1000, gamma=0.98, target_update_interval=600,
                               train_freq=16, gradient_steps=8, exploration_fraction=0.2,
                               exploration_final_eps=0.07, policy_kwargs=WIDE),
    "dqn LunarLander-v3": LANDER,
    "sac Pendulum-v1": dict(learning_rate=1e-3),
    "sac MountainCarContinuous-v0": dict(
        buffer_size=50_000, batch_size=512, ent_coef=0.1, train_freq=32, gradient_steps=32,
        gamma=0.9999, tau=0.01, learning_starts=0, use_sde=True,
        policy_kwargs=dict(log_std_init=-3.67, net_arch=[64, 64], use_expln=True)),
    "sac LunarLanderContinuous-v3": dict(learning_rate=lambda left: 7.3e-4 * left, tau=0.01,
                                         learning_starts=10_000,
                                         policy_kwargs=dict(net_arch=[400, 300])),
}
ZOO["ppo BlindPole"] = dict(  # the Zoo's CartPoleNoVel-v1
    ZOO["ppo CartPole-v1"], normalize=True,
    policy_kwargs=dict(ortho_init=False, activation_fn=torch.nn.ReLU, lstm_hidden_size=64,
                       net_arch=dict(pi=[64], vf=[64])))
# fmt: on
LANDED = 150
CLASSES = {
    "sb3": ("stable_baselines3", "{}", "MlpPolicy"),
    "sbx": ("sbx", "{}", "MlpPolicy"),
    "sb3-contrib": ("sb3_contrib", "Recurrent{}", "MlpLstmPolicy"),
}


class StopAtScore(BaseCallback):
    """Judges the greedy policy after an update, each time the run has grown by a twentieth."""

    def __init__(self, race, judge_env, gate):
        super().__init__()
        self.race, self.judge_env, self.gate, self.due = race, judge_env, gate, 1

    def mean_return(self, episodes):
        sync_envs_normalization(self.training_env, self.judge_env)
        return evaluate_policy(self.model, self.judge_env, episodes)[0]

    def promising(self):
        """A hovering lander takes seconds to judge, so that waits for a landing in training."""
        latest = list(self.model.ep_info_buffer)[-20:]
        return self.gate is None or any(episode["r"] >= self.gate for episode in latest)

    def _on_rollout_start(self):
        if self.num_timesteps >= self.due and self.promising():
            self.due = max(self.num_timesteps * 1.05, self.num_timesteps + 250)
            self.race.judge(self.mean_return)

    def _on_step(self):
        return not self.race.over


def environment(name, count, seed):
    if name.startswith("ALE/"):
        importlib.import_module("ale_py")  # which registers the games
        plain = {"frameskip": 1, "repeat_action_probability": 0}
        return VecFrameStack(make_atari_env(name, count, seed, env_kwargs=plain), 4)
    file, _, attribute = name.rpartition(":")
    return make_vec_env(runpy.run_path(file)[attribute] if file else name, count, seed)


def main():
    args = arguments()
    torch.set_num_threads(args.threads)
    task = f"{args.algorithm} {args.env.rpartition(':')[2]}"
    settings = dict((SHARED if args.until is None else ZOO)[task])
    module, name, policy = CLASSES[args.library]
    learner = getattr(importlib.import_module(module), name.format(args.algorithm.upper()))
    if args.library == "sbx" and settings.pop("use_sde", False):  # SBX has no gSDE
        settings.pop("sde_sample_freq", None)
        settings["policy_kwargs"] = {"net_arch": [64, 64]}

    env = environment(args.env, settings.pop("n_envs", 1), args.seed)
    normalize = settings.pop("normalize", False)
    policy = "CnnPolicy" if args.env.startswith("ALE/") else policy
    model = learner(policy, VecNormalize(env) if normalize else env, seed=args.seed, **settings)

    if args.until is None:
        model.learn(64)  # compiles
        began = time.perf_counter()
        model.learn(args.steps)
        report(steps_per_second=model.num_timesteps / (time.perf_counter() - began))
    else:
        race, judge_env = Race(args), environment(args.env, 10, 10_000 + args.seed)
        if normalize:
            judge_env = VecNormalize(judge_env, training=False, norm_reward=False)
        gate = LANDED if "Lander" in args.env and args.algorithm != "ppo" else None
        model.learn(args.steps, callback=StopAtScore(race, judge_env, gate))
        report(seconds=race.seconds, steps=model.num_timesteps)


if __name__ == "__main__":
    main()
