"""Trains with TRL and prints one line of JSON. It imports nothing of playout."""

import argparse
import json
import runpy
import tempfile
import time
from pathlib import Path

import datasets
import safetensors.torch
import torch
import transformers
import trl

parser = argparse.ArgumentParser()
parser.add_argument("method", choices=["sft", "reward", "dpo", "grpo"])
parser.add_argument("--model", required=True)
parser.add_argument("--data", required=True, help="JSONL in one of TRL's own forms")
parser.add_argument("--reward", help="file.py:name")
parser.add_argument("--settings", type=json.loads, default={}, help="of TRL's config, as JSON")
parser.add_argument("--eval-data")
parser.add_argument("--until", type=float, help="a mean reward of greedy answers to --eval-data")
parser.add_argument("--gradients", help="a file for the first step's")
args = parser.parse_args()


def read(file):
    return [json.loads(line) for line in Path(file).read_text("utf-8").splitlines()]


class Watcher(transformers.TrainerCallback):
    """Its own time is not charged to TRL."""

    def __init__(self):
        self.idle, self.scores, self.reached = 0.0, [], None

    def on_pre_optimizer_step(self, config, state, control, model, **others):
        if args.gradients and state.global_step == 0:
            gradients = {name: weight.grad for name, weight in model.named_parameters()}
            safetensors.torch.save_file(gradients, args.gradients)

    def on_step_end(self, config, state, control, model, **others):
        if args.until is None or state.global_step % 2 or state.global_step < 8:
            return
        paused = time.perf_counter()
        self.scores.append(greedy_score(model, read(args.eval_data)))
        if self.scores[-1] >= args.until:
            self.reached, control.should_training_stop = paused - began - self.idle, True
        self.idle += time.perf_counter() - paused


def greedy_score(model, rows):
    tokenizer, prompts = trainer.processing_class, [row["prompt"] for row in rows]
    inputs = tokenizer.apply_chat_template(
        prompts, add_generation_prompt=True, padding=True, return_tensors="pt"
    ).to(model.device)
    with torch.no_grad():
        limit = config.max_completion_length
        ids = model.generate(**inputs, max_new_tokens=limit, do_sample=False, use_cache=True)
    texts = tokenizer.batch_decode(ids[:, inputs.input_ids.shape[1] :], skip_special_tokens=True)
    answers = [[{"role": "assistant", "content": text}] for text in texts]
    columns = {name: [row[name] for row in rows] for name in rows[0] if name != "prompt"}
    return sum(judge(prompts=prompts, completions=answers, **columns)) / len(rows)


def reward(prompts, completions, completion_ids, **columns):
    rewards = judge(prompts=prompts, completions=completions, **columns)
    sampled.append({"prompts": prompts, "ids": completion_ids, "rewards": rewards})
    return rewards


name = {"reward": "Reward"}.get(args.method, args.method.upper())
config = getattr(trl, f"{name}Config")(
    tempfile.mkdtemp(),
    **{
        "bf16": True,  # autocast over fp32 weights: pure bf16 rounds the updates away
        "use_cpu": not torch.cuda.is_available(),
        "gradient_checkpointing": False,
        "logging_steps": 1,
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
        **args.settings,
    },
)
watcher, sampled, more = Watcher(), [], {}
if args.reward:
    file, _, function = args.reward.rpartition(":")
    judge, more = runpy.run_path(file)[function], {"reward_funcs": reward}
trainer_class, reference_seconds = getattr(trl, f"{name}Trainer"), []
if args.method == "dpo":  # a pass made ahead of training still counts
    precompute = trainer_class._precompute_ref_logps

    def timed(*arguments, **options):
        start = time.perf_counter()
        result = precompute(*arguments, **options)
        reference_seconds.append(time.perf_counter() - start)
        return result

    trainer_class._precompute_ref_logps = timed
data = datasets.Dataset.from_list(read(args.data))
trainer = trainer_class(args.model, args=config, train_dataset=data, callbacks=[watcher], **more)
began = time.perf_counter()
trainer.train()
seconds = time.perf_counter() - began - watcher.idle + sum(reference_seconds)
result = {
    "steps": trainer.state.global_step,
    "seconds_per_step": seconds / trainer.state.global_step,
    "losses": [row["loss"] for row in trainer.state.log_history if "loss" in row],
    "seconds_to_score": watcher.reached,
    "scores": watcher.scores,
    "sampled": sampled[0] if args.gradients and sampled else None,
}
print(json.dumps(result))
