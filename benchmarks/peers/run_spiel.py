"""Trains OpenSpiel's AlphaZero on Connect Four for a time, and exports its network."""

import argparse
import functools
import json
import signal
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
from open_spiel.python.algorithms.alpha_zero import alpha_zero, model_linen

SETTINGS = dict(
    game="connect_four", nn_model="mlp", nn_width=128, nn_depth=2, nn_api_version="linen",
    learning_rate=2e-3, weight_decay=1e-4, decouple_weight_decay=True, train_batch_size=128,
    replay_buffer_size=2**14, replay_buffer_reuse=8, max_simulations=40, uct_c=2.0,
    policy_alpha=1.0, policy_epsilon=0.25, temperature=1.0, temperature_drop=10,
    actors=2, evaluators=0, evaluation_window=2, eval_levels=2, max_steps=0, checkpoint_freq=1,
    observation_shape=(3, 6, 7), output_size=7, verbose=False, quiet=True,
)  # fmt: skip


def outputs(apply, weights, observation):
    return apply({"params": weights}, observation, training=False)


@functools.partial(jax.jit, static_argnums=0)
def predicted(apply, weights, observation, legal):
    logits, value = outputs(apply, weights, observation)
    return value, jax.nn.softmax(jnp.where(legal > 0, logits, -1e9))


def compiled_inference(model, observation, legal):
    return jax.device_get(predicted(model._state.apply_fn, model._state.params, observation, legal))


# As shipped, it calls its network uncompiled. Actors import this file, so they gain too.
model_linen.Model.inference = compiled_inference


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--minutes", type=float, required=True)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        config = alpha_zero.Config(path=folder, **SETTINGS)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.alarm(round(60 * args.minutes))
        alpha_zero.alpha_zero(config)
        last = json.loads(Path(folder, "learner.jsonl").read_text().splitlines()[-1])
        model = alpha_zero._init_model_from_config(config)
        model.load_checkpoint(last["step"])
    one = functools.partial(outputs, model._state.apply_fn, model._state.params)
    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, 3, 6, 7"), jnp.float32)
    args.out.write_bytes(jax.export.export(jax.jit(jax.vmap(one)))(rows).serialize())
    print(json.dumps({"positions": last["total_states"], "updates": last["step"]}))


if __name__ == "__main__":
    main()
