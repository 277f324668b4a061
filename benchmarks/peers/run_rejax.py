"""Rejax, with the shared settings or those of its `configs/gymnax`."""

import functools
import time

import jax
import rejax
from common import Race, arguments, report
from rejax.evaluate import evaluate

# fmt: off
REPLAY = dict(num_envs=32, num_epochs=32, buffer_size=100_000, fill_buffer=0, activation="relu")
SHARED = {
    "ppo": dict(num_envs=16, num_steps=128, num_minibatches=4, num_epochs=4, max_grad_norm=0.5),
    "dqn": dict(REPLAY, batch_size=128, ddqn=False, target_update_freq=1024, polyak=0.0),
    "sac": dict(REPLAY, batch_size=256, hidden_layer_sizes=(256, 256)),
}
SMALL = dict(num_envs=5, num_steps=100, num_epochs=5, num_minibatches=5, learning_rate=7.5e-4,
             max_grad_norm=0.5)
DQN = dict(agent="DuelingQNetwork", activation="swish", num_envs=10, buffer_size=10_000,
           fill_buffer=1000, batch_size=100, max_grad_norm=10, learning_rate=1e-3, num_epochs=5,
           total_timesteps=100_000, target_update_freq=200, exploration_fraction=0.5)
SAC = dict(activation="swish", buffer_size=10_000, fill_buffer=256, batch_size=256)
PUBLISHED = {
    "ppo CartPole-v1": SMALL,
    "ppo Acrobot-v1": dict(SMALL, normalize_observations=True),
    "ppo MountainCar-v0": dict(SMALL, num_envs=10, num_steps=20, learning_rate=2.5e-4,
                               gae_lambda=0.98, ent_coef=0.0),
    "ppo Pendulum-v1": dict(activation="swish", num_envs=100, num_steps=100, num_epochs=10,
                            num_minibatches=10, learning_rate=1e-3, max_grad_norm=10, gamma=0.995,
                            ent_coef=0.0, normalize_observations=True),
    "dqn CartPole-v1": dict(DQN, buffer_size=50_000, fill_buffer=5000, target_update_freq=1,
                            polyak=0.98),
    "dqn Acrobot-v1": DQN,
    "dqn MountainCar-v0": dict(DQN, activation="tanh", num_envs=5, learning_rate=5e-3, gamma=1.0),
    "sac Pendulum-v1": dict(SAC, learning_rate=0.01, polyak=0.98, normalize_observations=True),
    "sac MountainCarContinuous-v0": dict(SAC, num_envs=32, num_epochs=32, learning_rate=5e-3),
}
# fmt: on


@functools.partial(jax.jit, static_argnames="episodes")
def greedy_return(algo, state, episodes):
    def act(observation, key):
        if algo.normalize_observations:
            observation = algo.normalize_obs(state.obs_rms_state, observation)
        if isinstance(algo, rejax.DQN):
            return algo.agent.apply(state.q_ts.params, observation[None]).argmax()
        actor = algo.actor.bind(state.actor_ts.params)
        if isinstance(algo, rejax.SAC):
            mean = actor._action_dist(observation[None]).mode()[0]
            return actor.action_loc + actor.action_scale * jax.numpy.tanh(mean)
        return actor._action_dist(observation[None]).mode().squeeze()

    key = jax.random.fold_in(state.rng, episodes)
    limit = algo.env_params.max_steps_in_episode
    return evaluate(act, key, algo.env, algo.env_params, episodes, limit)[1].mean()


def main():
    args = arguments()
    racing = args.until is not None
    settings = dict(PUBLISHED[f"{args.algorithm} {args.env}"] if racing else SHARED[args.algorithm])
    network = {"activation": settings.pop("activation", "tanh")}
    algo = rejax.get_algo(args.algorithm).create(env=args.env, agent_kwargs=network, **settings)
    if args.algorithm == "dqn" and not racing:  # `create` fixes the widths
        algo = algo.replace(agent=algo.agent.clone(hidden_layer_sizes=(256, 256)))
    size = getattr(algo, "iteration_size", algo.num_envs)
    state = jax.jit(algo.init_state)(jax.random.PRNGKey(args.seed))
    # Weakly typed scalars would make the second call compile again.
    state = jax.device_put(jax.device_get(state))

    @jax.jit
    def train(state, rounds):
        return jax.lax.fori_loop(0, rounds, lambda _, s: algo.train_iteration(s), state)

    if not racing:
        rounds = args.steps // size
        state = jax.block_until_ready(train(state, 2))
        began = time.perf_counter()
        jax.block_until_ready(train(state, rounds))
        report(steps_per_second=rounds * size / (time.perf_counter() - began))
        return

    race, steps = Race(args), 0
    while steps < args.steps and not race.over:
        rounds = max(1, max(steps // 20, 100) // size)
        state = jax.block_until_ready(train(state, rounds))
        steps += rounds * size
        race.judge(functools.partial(greedy_return, algo, state))
    report(seconds=race.seconds, steps=steps)


if __name__ == "__main__":
    main()
