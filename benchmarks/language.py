"""Language models beside TRL: speed, memory, equal gradients, and what is learned.

python benchmarks/language.py --data DIR    # holding dolly/, gsm8k/ and hh_helpful/
"""

import argparse
import json
import runpy
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import harness
import numpy as np
from harness import HERE, flags

EXAMPLES = HERE.parent / "examples"
LAST_WORD = EXAMPLES / "last_word.py"
ARBITRARY = f"{HERE}/peers/arbitrary.py:reward"
# For each: the method, rows a step, steps, and the rows in one of TRL's passes that suit a CPU.
WORK = {
    "SFT, 8 rows": ("sft", 8, 5, 1),
    "Reward model, 2 pairs": ("reward", 2, 16, 1),
    "Reward model, 8 pairs": ("reward", 8, 4, 1),
    "DPO, 2 pairs": ("dpo", 2, 12, 1),
    "DPO, 8 pairs": ("dpo", 8, 3, 1),
    "GRPO, 1 x 8 answers": ("grpo", 1, 6, 2),
}
GROUP, NEW_TOKENS = 8, 40


def read(file):
    return [json.loads(line) for line in Path(file).read_text("utf-8").split("\n") if line]


def written(rows, scratch):
    file = Path(tempfile.mkdtemp(dir=scratch), "rows.jsonl")
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return file


def rows_for(method, data):
    """In TRL's own forms, so that both libraries read the same file."""

    def said(role, *parts):
        return [{"role": role, "content": "\n\n".join(filter(None, parts))}]

    if method == "grpo":
        return [{"prompt": said("user", x["question"])} for x in read(data / "gsm8k/train.jsonl")]
    if method == "sft":
        return [
            {
                "prompt": said("user", x["instruction"], x["context"]),
                "completion": said("assistant", x["response"]),
            }
            for x in read(data / "dolly/train.jsonl")
        ]
    pairs = read(data / "hh_helpful/train.jsonl")
    return [{name: x[name] for name in ("prompt", "chosen", "rejected")} for x in pairs]


def measured(python, scratch, *words):
    note = scratch / "peak"
    found = harness.run([python, HERE / "peers" / "peak.py", note, *words])
    return found | {"peak_bytes": int(note.read_text())}


def ours(args, scratch, method, file, **settings):
    shutil.rmtree(out := scratch / "run", ignore_errors=True)
    words = flags(**{"model": args.model, "data": file, "out": out} | settings)
    return measured(sys.executable, scratch, "-m", "playout", "lm", method, *words, "--json")


def trl(args, scratch, method, file, size, micro, settings, **more):
    """`size` rows a step, of which `micro` go in one pass. A GPU takes them all at once."""
    micro = size if args.gpu else micro
    settings = {
        "per_device_train_batch_size": micro,
        "gradient_accumulation_steps": size // micro,
        **({"precompute_ref_log_probs": True} if method == "dpo" else {}),
        **({} if method == "grpo" else {"max_length": 2048}),
        **settings,
    }
    words = flags(**{"model": args.model, "data": file, "settings": json.dumps(settings)} | more)
    python = args.peer_python or harness.peer_python("trl")
    return measured(python, scratch, HERE / "peers" / "run_trl.py", method, *words)


def speed(results, args, scratch):
    """One pass over the same rows. Each seed has other rows."""
    for seed in args.seeds:
        for work, (method, size, steps, micro) in WORK.items():
            count = size * steps * args.scale
            file = written(rows_for(method, args.data)[seed * count :][:count], scratch)
            reward = {"reward": ARBITRARY} if method == "grpo" else {}
            for library in args.libraries:
                if library == "playout":
                    settings = dict(batch_size=size, epochs=1, max_new_tokens=NEW_TOKENS, seed=seed)
                    found = ours(args, scratch, method, file, holdout=0, **settings, **reward)
                else:
                    settings = {"num_train_epochs": 1, "seed": seed}
                    settings |= {"max_completion_length": NEW_TOKENS} if reward else {}
                    rows = size * (GROUP if reward else 1)
                    found = trl(args, scratch, method, file, rows, micro, settings, **reward)
                seconds, peak = found["seconds_per_step"], found["peak_bytes"] / 1e9
                results.record(work, library, seed, seconds=seconds, gigabytes=peak)


def race(results, args, scratch):
    """Seconds of training until greedy answers to unseen words are 90% right."""
    make = runpy.run_path(str(LAST_WORD))["rows"]
    common = dict(
        reward=f"{LAST_WORD}:reward", eval_data=written(make(100, True), scratch), until=0.9
    )
    for seed in args.seeds:
        file = written(make(1000, seed=seed), scratch)
        for library in args.libraries:
            if library == "playout":
                schedule = dict(learning_rate=2e-5, warmup_steps=0, final_rate=1, steps=80)
                found = ours(
                    args, scratch, "grpo", file, max_new_tokens=16, seed=seed, **schedule, **common
                )
                seconds = found["steps"] * found["seconds_per_step"] if found["reached"] else None
                more = {"whole": found["seconds"], "reward": found["score"]["measures"]["reward"]}
            else:
                settings = dict(learning_rate=2e-5, lr_scheduler_type="constant", max_steps=80)
                settings |= dict(max_completion_length=16, seed=seed)
                found = trl(args, scratch, "grpo", file, 4 * GROUP, 8, settings, **common)
                seconds, more = found["seconds_to_score"], {}
            more |= {"steps": found["steps"], "gigabytes": found["peak_bytes"] / 1e9}
            results.record("GRPO to 90%", library, seed, seconds=seconds, **more)


def agreement(results, args, scratch):
    """The first loss and gradient in fp32. Adam's first mean is a tenth of our gradient."""
    from safetensors.numpy import load_file

    pairs = [x for x in rows_for("dpo", args.data) if len(json.dumps(x)) < 600][:4]
    exact = dict(precision="fp32", steps=1, batch_size=4, holdout=0, max_grad_norm=1e9)
    for method in ("sft", "dpo", "reward", "grpo"):
        rows, more = pairs, {}
        settings = {"bf16": False, "max_steps": 1, "max_grad_norm": 0}
        if method == "sft":
            rows = [{"prompt": x["prompt"], "completion": x["chosen"]} for x in pairs]
        elif method == "reward":  # both start from one head, and from a pad token that is no EOS
            ours(args, scratch, method, written(rows, scratch), **exact)
            more = {"model": shutil.move(scratch / "run" / "model", scratch / "judge")}
        elif method == "grpo":
            rows, more = rows_for("grpo", args.data)[:1], {"reward": ARBITRARY}
            settings |= {
                "max_completion_length": 12,
                "loss_type": "dr_grpo",
                "scale_rewards": "none",
            }
        file, size = written(rows, scratch), GROUP if method == "grpo" else 4
        peer = trl(
            args, scratch, method, file, size, size, settings, gradients=scratch / "g", **more
        )
        if method == "grpo":
            loss, saved = grpo_on_their_answers(args, rows, peer["sampled"])
        else:
            ours(args, scratch, method, file, **exact, **more)
            loss = read(scratch / "run" / "metrics.jsonl")[0]["loss"]
            saved = load_file(scratch / "run" / "checkpoint.safetensors")
        theirs = load_file(scratch / "g")
        gap = sum(np.square(10 * saved[f"means/{k}"] - x).sum() for k, x in theirs.items())
        gap = float(np.sqrt(gap / sum(np.square(x).sum() for x in theirs.values())))
        results.record(
            f"Agreement, {method}", "playout", 0, loss=loss, trl=peer["losses"][0], gap=gap
        )


def grpo_on_their_answers(args, rows, sampled):
    from playout.lm import grpo, settings, tasks
    from playout.lm.encoding import Tokens

    chosen = dict(
        variant="dr-grpo", precision="fp32", max_new_tokens=12, max_grad_norm=1e9, holdout=0
    )
    given = {"data": rows, "eval_data": None, "reward": ARBITRARY}
    task, _ = tasks.prepare("grpo", args.model, settings.chosen("grpo", chosen), given, True)
    job, texts = grpo.Job(task), [Tokens.of(task.items[0].prompt, ids) for ids in sampled["ids"]]
    advantages = grpo.group_advantages(np.array([sampled["rewards"]]), "mean", False)
    return job.improve(texts, advantages[0])["loss"], job.save()


def preferences(results, args, scratch):
    """One pass over hh_helpful with the defaults, judged on its test file."""
    train, test = (args.data / "hh_helpful" / f"{name}.jsonl" for name in ("train", "test"))
    for seed in args.seeds:
        for method in ("reward", "dpo"):
            found = ours(args, scratch, method, train, eval_data=test, seed=seed)["score"][
                "measures"
            ]
            shares = {name: found[name]["after"] for name in ("accuracy", "longer_wins")}
            results.record(f"hh_helpful, {method}", "playout", seed, **shares)


def examples(results, args, scratch):
    """What examples/last_word.py and examples/rlhf.py learn."""
    last_word, rlhf = (
        runpy.run_path(str(EXAMPLES / f"{x}.py"))["main"] for x in ("last_word", "rlhf")
    )
    for seed in args.seeds:
        run = last_word(args.model, seed=seed, quiet=True, out=tempfile.mkdtemp(dir=scratch))
        reward = vars(run.score.measures["reward"])
        results.record("Example, last word", "playout", seed, seconds=run.seconds, **reward)
        for name, found in rlhf(args.model, Path(tempfile.mkdtemp(dir=scratch)), seed).items():
            measures = {name: vars(measure) for name, measure in found.measures.items()}
            results.record(f"Example, RLHF {name}", "playout", seed, **measures)


def report(results):
    rows = []
    for work in [*WORK, "GRPO to 90%"]:
        row = [work]
        for measure in ("seconds", "gigabytes"):
            both = [results.of(work, library, measure) for library in ("playout", "trl")]
            if all(both):
                mine, theirs = (statistics.median(x or np.inf for x in seeds) for seeds in both)
                ratio = f"{theirs / mine:.1f}x" if measure == "seconds" else f"{mine / theirs:.0%}"
                row += [f"{mine:.3g}", f"{theirs:.3g}", ratio]
        rows += [row] if len(row) > 1 else []
    print(harness.table(["Work", "Seconds", "TRL's", "Lead", "Peak GB", "TRL's", "Share"], rows))
    for name, seeds in results.rows.items():
        if name.startswith(("Agreement", "Example", "hh_helpful")):
            print(name.partition("|")[0], *seeds.values(), sep="\n  ")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, race, agreement, preferences, examples)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--parts", nargs="*", choices=parts, default=list(parts))
    parser.add_argument("--libraries", nargs="+", default=["playout", "trl"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--scale", type=int, default=1, help="times as many steps, as a GPU needs")
    parser.add_argument("--peer-python", help="one that has TRL, instead of installing it")
    parser.add_argument("--results", type=Path, default=HERE / "results" / "language.json")
    arguments = parser.parse_args()
    arguments.gpu = bool(shutil.which("nvidia-smi"))
    report(harness.run_parts(parts, arguments))
