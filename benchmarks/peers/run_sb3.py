"""PPO in Stable-Baselines3 or SBX, with the shared settings or RL Baselines3 Zoo's."""

import time

import torch
from common import Race, arguments, report
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize, sync_envs_normalization

SHARED = {"n_envs": 16, "n_steps": 128, "batch_size": 512, "n_epochs": 4}
# fmt: off
ZOO = {
    "CartPole-v1": dict(n_envs=8, n_steps=32, batch_size=256, gae_lambda=0.8, gamma=0.98,
                        n_epochs=20, learning_rate=lambda left: 1e-3 * left,
                        clip_range=lambda left: 0.2 * left),
    "Acrobot-v1": dict(normalize=True, n_envs=16, n_steps=256, gae_lambda=0.94, n_epochs=4),
    "MountainCar-v0": dict(normalize=True, n_envs=16, n_steps=16, gae_lambda=0.98, n_epochs=4),
    "Pendulum-v1": dict(n_envs=4, n_steps=1024, gamma=0.9, learning_rate=1e-3, use_sde=True,
                        sde_sample_freq=4),
    "LunarLander-v3": dict(n_envs=16, n_steps=1024, gae_lambda=0.98, gamma=0.999, n_epochs=4,
                           ent_coef=0.01),
}
# fmt: on


class StopAtScore(BaseCallback):
    """Judges the greedy policy after an update, each time the run has grown by a twentieth."""

    def __init__(self, race, judge_env):
        super().__init__()
        self.race, self.judge_env, self.due = race, judge_env, 1

    def mean_return(self, episodes):
        sync_envs_normalization(self.training_env, self.judge_env)
        return evaluate_policy(self.model, self.judge_env, episodes)[0]

    def _on_rollout_start(self):
        if self.num_timesteps >= self.due:
            self.due = self.num_timesteps * 1.05
            self.race.won(self.mean_return)

    def _on_step(self):
        return self.race.seconds is None


def main():
    args = arguments()
    torch.set_num_threads(1)  # faster than two with networks this small
    settings = dict(SHARED if args.until is None else ZOO[args.env])
    if args.library == "sbx":
        from sbx import PPO

        if settings.pop("use_sde", False):  # SBX's PPO has no gSDE
            del settings["sde_sample_freq"]
    else:
        from stable_baselines3 import PPO

    env = make_vec_env(args.env, settings.pop("n_envs"), seed=args.seed)
    judge_env = make_vec_env(args.env, 10, seed=10_000 + args.seed)
    if settings.pop("normalize", False):
        env = VecNormalize(env)
        judge_env = VecNormalize(judge_env, training=False, norm_reward=False)
    model = PPO("MlpPolicy", env, seed=args.seed, **settings)

    if args.until is None:
        model.learn(4096)  # compiles
        began = time.perf_counter()
        model.learn(args.steps)
        report(steps_per_second=model.num_timesteps / (time.perf_counter() - began))
    else:
        race = Race(args.launched, args.until)
        model.learn(args.steps, callback=StopAtScore(race, judge_env))
        report(seconds=race.seconds, steps=model.num_timesteps)


if __name__ == "__main__":
    main()
