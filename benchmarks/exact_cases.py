"""One measurement of planning, bandits or tabular learning. Peers run in their own Python."""

import json
import resource
import sys
import time

import mdps
import numpy as np

TOLERANCE = 1e-6
MEANS = np.linspace(0.1, 0.7, 10)


def timed(work):
    began = time.perf_counter()
    result = work()
    return time.perf_counter() - began, result


def plan(name, method, seed):
    """Times building the model and solving it, after a tiny problem has warmed everything."""
    if method == "playout":
        import playout

        def build(matrix, rewards, gamma):
            mdp = playout.MDP.from_arrays(matrix, rewards)
            return lambda: playout.solve(mdp, gamma, tolerance=TOLERANCE).values
    else:
        from quantecon.markov import DiscreteDP

        def build(matrix, rewards, gamma):
            model = DiscreteDP(
                rewards.ravel(), matrix, gamma, *np.indices(rewards.shape).reshape(2, -1)
            )
            kind, _, sweeps = method.partition("-")
            # Its epsilon is twice its bound on the values.
            options = dict(epsilon=2 * TOLERANCE, max_iter=10**6, k=int(sweeps or 20))
            return lambda: model.solve(kind, **options).v

    for small in (
        mdps.random(0, 1000),
        mdps.queue(0, 100),
        mdps.grid(0, 80 if method == "playout" else 5),
    ):
        build(*small)()
    problem = mdps.MDPS[name](seed)
    building, solve = timed(lambda: build(*problem))
    solving, values = timed(solve)
    return {"building": building, "solving": solving, "values": values[::97][:200].tolist()}


def largest(seed):
    import playout

    matrix, rewards, gamma = mdps.random(seed, 10_000_000)
    seconds, solution = timed(
        lambda: playout.solve(playout.MDP.from_arrays(matrix, rewards), gamma)
    )
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return {"seconds": seconds, "gigabytes": peak / 1e9, "error_bound": solution.error_bound}


def live(strategy, library, seed):
    """Decisions a second, each followed by its update. LinUCB has 20 features."""
    rng, linear = np.random.default_rng(seed), strategy == "linucb"
    count = 20_000 if library == "playout" else 3000
    contexts, luck = rng.normal(size=(count, 20)), rng.random((count, 1)) < MEANS
    rewards = luck.astype(int).tolist()
    if library == "playout":
        import playout

        bandit = playout.Bandit(strategy, 10, features=20 * linear, seed=seed)

        def step(i):
            choice = bandit.choose(contexts[i] if linear else None)
            bandit.update(choice, rewards[i][choice.arm])
    else:
        from mabwiser.mab import MAB, LearningPolicy

        policies = {
            "thompson": LearningPolicy.ThompsonSampling(),
            "ucb1": LearningPolicy.UCB1(),
            "epsilon-greedy": LearningPolicy.EpsilonGreedy(0.1),
            "linucb": LearningPolicy.LinUCB(),
        }
        bandit = MAB(list(range(10)), policies[strategy], seed=seed)
        bandit.fit(list(range(10)), rewards[0], contexts[:10] if linear else None)

        def step(i):
            context = contexts[i : i + 1] if linear else None
            arm = bandit.predict(context)
            bandit.partial_fit([arm], [rewards[i][arm]], context)

    step(0)
    return {"rate": count / timed(lambda: [step(i) for i in range(count)])[0]}


def simulate(strategy, library, seed):
    """Pulls a second, over runs of 1,000 on ten Bernoulli arms."""
    if library == "playout":
        import playout

        playout.bandit.simulate(MEANS, [strategy], runs=2)
        seconds, _ = timed(
            lambda: playout.bandit.simulate(MEANS, [strategy], runs=10_000, seed=seed)
        )
        return {"rate": 10_000_000 / seconds}

    rng = np.random.default_rng(seed)

    def run():
        counts, means, regret = np.zeros(10), np.zeros(10), np.zeros(1000)
        for t in range(1000):
            if strategy == "thompson":
                arm = np.argmax(rng.beta(1 + counts * means, 1 + counts * (1 - means)))
            elif strategy == "ucb1":
                arm = t if t < 10 else np.argmax(means + np.sqrt(2 * np.log(t) / counts))
            else:
                arm = rng.integers(10) if rng.random() < 0.1 else np.argmax(means)
            counts[arm] += 1
            means[arm] += (float(rng.random() < MEANS[arm]) - means[arm]) / counts[arm]
            regret[t] = MEANS[-1] - MEANS[arm]

    return {"rate": 100_000 / timed(lambda: [run() for _ in range(100)])[0]}


def numpy_q_learning(name, seed):
    import gymnasium

    env, rng = gymnasium.make(name), np.random.default_rng(seed)
    seen = env.observation_space
    sizes = [part.n for part in seen] if isinstance(seen, gymnasium.spaces.Tuple) else [seen.n]
    q = np.zeros((*sizes, env.action_space.n))

    def run(steps):
        state, _ = env.reset(seed=seed)
        for _ in range(steps):
            action = int(rng.integers(q.shape[-1]) if rng.random() < 0.1 else np.argmax(q[state]))
            after, reward, terminated, truncated, _ = env.step(action)
            target = reward + 0.99 * q[after].max() * (not terminated)
            row = q[state]
            row[action] += 0.1 * (target - row[action])
            state = env.reset()[0] if terminated or truncated else after

    return {"steps_per_second": 100_000 / timed(lambda: run(100_000))[0]}


if __name__ == "__main__":
    case, *words, seed = sys.argv[1:]
    print(json.dumps(globals()[case](*words, int(seed))))
