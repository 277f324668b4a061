"""Simulations a second of our search or mctx's, on Connect Four with a run's network."""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import mctx
import numpy as np
import pgx

import playout
from playout.runs.machine import cores

GAMES, OPENING, SECONDS = 512, 4, 3.0


def ours(player, openings, simulations, device):
    boards, rng = player.rules.start(len(openings)), np.random.default_rng(0)
    for actions in openings.T:
        boards = player.rules.step(boards.state, actions)
    return lambda: player.brain.think(player.weights, player.rules, boards, simulations, rng)


def theirs(player, openings, simulations, device):
    env, network = pgx.make("connect_four"), player.brain.outputs

    def recurrent(weights, key, action, state):
        mover, state = state.current_player, jax.vmap(env.step)(state, action)
        logits, value = network(weights, state.observation)
        return mctx.RecurrentFnOutput(
            reward=state.rewards[jnp.arange(len(action)), mover],
            discount=jnp.where(state.terminated, 0.0, -1.0),
            prior_logits=jnp.where(state.legal_action_mask, logits, -1e9),
            value=jnp.where(state.terminated, 0.0, value),
        ), state

    @jax.jit
    def search(weights, key, state):
        logits, value = network(weights, state.observation)
        root = mctx.RootFnOutput(prior_logits=logits, value=value, embedding=state)
        illegal = ~state.legal_action_mask
        found = mctx.gumbel_muzero_policy(weights, key, root, recurrent, simulations, illegal)
        return found.action, found.action_weights

    state = jax.jit(jax.vmap(env.init))(jax.random.split(key := jax.random.key(0), len(openings)))
    for actions in openings.T:
        state = jax.jit(jax.vmap(env.step))(state, actions)
    inputs = jax.device_put((player.weights, key, state), device)
    return lambda: jax.block_until_ready(search(*inputs))


def main(run, library, simulations):
    """Each library gets the better of one batch, and a share of it on each core."""
    player, make = playout.load(run), {"playout": ours, "mctx": theirs}[library]
    openings, rates = np.random.default_rng(0).integers(7, size=(GAMES, OPENING)), []
    for threads in 1, cores():
        shares = zip(np.array_split(openings, threads), jax.devices() * threads, strict=False)
        searches = [make(player, share, simulations, device) for share, device in shares]
        with ThreadPoolExecutor(threads) as pool:
            times = []
            while len(times) < 2 or sum(times[1:]) < SECONDS:  # the first compiles
                began = time.perf_counter()
                list(pool.map(lambda search: search(), searches))
                times.append(time.perf_counter() - began)
        rates.append(GAMES * simulations / np.median(times[1:]))
    print(json.dumps({"simulations_per_second": max(rates), "by_threads": rates}))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
