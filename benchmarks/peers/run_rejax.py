"""PPO in Rejax, with the shared settings or those of its `configs/gymnax`."""

import functools
import time

import jax
from common import Race, arguments, report
from rejax import PPO
from rejax.evaluate import evaluate

# fmt: off
SHARED = dict(num_envs=16, num_steps=128, num_minibatches=4, num_epochs=4, max_grad_norm=0.5)
SMALL = dict(num_envs=5, num_steps=100, num_epochs=5, num_minibatches=5, learning_rate=7.5e-4,
             max_grad_norm=0.5)
PUBLISHED = {
    "CartPole-v1": SMALL,
    "Acrobot-v1": dict(SMALL, normalize_observations=True),
    "MountainCar-v0": dict(SMALL, num_envs=10, num_steps=20, learning_rate=2.5e-4,
                           gae_lambda=0.98, ent_coef=0.0),
    "Pendulum-v1": dict(activation="swish", num_envs=100, num_steps=100, num_epochs=10,
                        num_minibatches=10, learning_rate=1e-3, max_grad_norm=10, gamma=0.995,
                        ent_coef=0.0, normalize_observations=True),
}
# fmt: on


@functools.partial(jax.jit, static_argnames="episodes")
def greedy_return(algo, state, episodes):
    def act(observation, key):
        if algo.normalize_observations:
            observation = algo.normalize_obs(state.obs_rms_state, observation)
        actor = algo.actor.bind(state.actor_ts.params)
        return actor._action_dist(observation[None]).mode().squeeze()

    key = jax.random.fold_in(state.rng, episodes)
    limit = algo.env_params.max_steps_in_episode
    return evaluate(act, key, algo.env, algo.env_params, episodes, limit)[1].mean()


def main():
    args = arguments()
    settings = dict(SHARED if args.until is None else PUBLISHED[args.env])
    network = {"activation": settings.pop("activation", "tanh")}
    algo = PPO.create(env=args.env, agent_kwargs=network, **settings)
    state = jax.jit(algo.init_state)(jax.random.PRNGKey(args.seed))
    # Weakly typed scalars would make the second call compile again.
    state = jax.device_put(jax.device_get(state))

    @jax.jit
    def train(state, rounds):
        return jax.lax.fori_loop(0, rounds, lambda _, s: algo.train_iteration(s), state)

    if args.until is None:
        rounds = args.steps // algo.iteration_size
        state = jax.block_until_ready(train(state, 1))
        began = time.perf_counter()
        jax.block_until_ready(train(state, rounds))
        report(steps_per_second=rounds * algo.iteration_size / (time.perf_counter() - began))
        return

    race, steps = Race(args.launched, args.until), 0
    while steps < args.steps:
        rounds = max(1, steps // 20 // algo.iteration_size)
        state = jax.block_until_ready(train(state, rounds))
        steps += rounds * algo.iteration_size
        if race.won(functools.partial(greedy_return, algo, state)):
            break
    report(seconds=race.seconds, steps=steps)


if __name__ == "__main__":
    main()
