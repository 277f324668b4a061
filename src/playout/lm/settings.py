"""Every method's settings, apart from the methods so that `--help` needs no PyTorch."""

from dataclasses import dataclass
from typing import Any, ClassVar

from playout.runs.settings import build, changed, setting

PREFIX = "lm-"  # of a run's algorithm, as control has a ppo too


@dataclass(frozen=True)
class Reading:
    """How rows become tokens, and where the model runs."""

    seed: int = setting(0, "of the order of rows, and of sampling", low=0, high=2**32 - 1)
    columns: tuple[str, ...] = setting((), "roles of your columns: instruction=ask chosen=good")
    chat: bool | None = setting(
        None, "put prompts in the chat template; else all but a plain `prompt` or `text` are"
    )
    template_options: tuple[str, ...] = setting((), "for the template: enable_thinking=false")
    date: str | None = setting(None, "for a template that writes one; else the run's first day")
    max_length: int = setting(2048, "tokens in a row, if the model takes that many", low=2)
    max_new_tokens: int = setting(256, "in a sampled answer", low=1, high=2**20)
    temperature: float = setting(1.0, "of sampling", positive=True)
    precision: str = setting(
        "auto", "of the arithmetic; weights are kept in fp32", choices=("auto", "fp32", "bf16")
    )
    device: str = setting("auto", "where to run", choices=("auto", "cpu", "cuda"))
    trust_remote_code: bool = setting(False, "let the model's own code run")


@dataclass(frozen=True)
class Training(Reading):
    needs: ClassVar[str]  # what a row must have: a "reply", a "pair" of them, or just a "prompt"
    rate: ClassVar[float]  # the default learning rate, times the model's width

    max_new_tokens: int = changed(Reading, "max_new_tokens", 64)
    batch_size: int = setting(8, "rows of the data in a step", low=1, high=2**20)
    epochs: float | None = setting(
        None, "passes over the data; else one, or 30 steps if that is more", positive=True
    )
    learning_rate: float | None = setting(None, "else from the model's width", low=0)
    warmup_steps: int | None = setting(None, "else a tenth of the run, up to 20", low=0)
    final_rate: float = setting(0.1, "the last learning rate, as a share", low=0, high=1)
    weight_decay: float = setting(0.0, "AdamW's", low=0)
    max_grad_norm: float = setting(1.0, "longer gradients are cut to this", positive=True)
    lora: int = setting(0, "the rank of LoRA adapters; 0 trains every weight", low=0, high=4096)
    holdout: int | None = setting(None, "rows to hold out; else a tenth, up to 100", low=0)
    micro_tokens: int | None = setting(None, "in one pass; else from the hardware", low=1)
    checkpointing: bool | None = setting(None, "recompute activations; else as memory requires")
    parallel: str = setting(
        "auto", "under torchrun: copy the model, or shard it", choices=("auto", "ddp", "fsdp")
    )
    save_precision: str = setting("fp32", "of model/", choices=("fp32", "bf16"))
    reward_weights: tuple[float, ...] = setting((), "one for each reward; else all are 1")
    format_pattern: str = setting(
        r"\s*<think>.+?</think>\s*\S.*", "the regular expression that the format reward matches"
    )
    reward_seconds: float = setting(600.0, "that your reward may take on a batch", positive=True)
    program_seconds: float = setting(5.0, "the tests reward's cap on time", positive=True)
    program_megabytes: int = setting(1024, "and on memory", low=64)


@dataclass(frozen=True)
class SFT(Training):
    needs, rate = "reply", 0.06


@dataclass(frozen=True)
class Reward(Training):
    needs, rate = "pair", 0.03


@dataclass(frozen=True)
class DPO(Training):
    needs, rate = "pair", 0.006

    beta: float = setting(0.1, "the weight of the KL that DPO implies", positive=True)
    loss: str = setting("sigmoid", "ipo cannot overfit a sure label", choices=("sigmoid", "ipo"))
    label_smoothing: float = setting(0.0, "the chance that a label is wrong", low=0, high=0.5)


@dataclass(frozen=True)
class Online(Training):
    """For the methods that sample answers and are paid for them."""

    needs, rate = "prompt", 0.012

    max_new_tokens: int = changed(Reading, "max_new_tokens", 256)
    group_size: int = setting(1, "answers to each prompt", low=1, high=2**16)
    beta: float = setting(0.05, "the weight of the KL to the starting model", low=0)
    clip_range: float = setting(0.2, "how far a ratio may move from 1", positive=True)
    iterations: int = setting(1, "passes over each step's answers", low=1)
    normalise_advantages: bool = setting(True, "divide them by their standard deviation")
    unfinished_penalty: float = setting(0.0, "taken from an answer that was cut off", low=0)


@dataclass(frozen=True)
class PPO(Online):
    batch_size: int = changed(Online, "batch_size", 16)
    minibatches: int = setting(2, "updates in a pass", low=1)
    target_kl: float | None = setting(None, "adapt beta to hold this KL an answer", positive=True)
    gamma: float = setting(1.0, "the discount between tokens", low=0, high=1)
    gae_lambda: float = setting(0.95, "GAE's", low=0, high=1)
    value_weight: float = setting(0.1, "of the value head's loss", low=0)


VARIANTS: dict[str, dict[str, Any]] = {
    "grpo": {},
    "dr-grpo": {"normalise_advantages": False, "average": "constant"},
    "dapo": {"clip_high": 0.28, "resamples": 3, "overlong_share": 0.2},
    "rloo": {"normalise_advantages": False, "baseline": "leave-one-out", "average": "constant"},
}


@dataclass(frozen=True)
class GRPO(Online):
    batch_size: int = changed(Online, "batch_size", 4)
    group_size: int = setting(8, "answers to each prompt", low=2, high=2**16)
    beta: float = changed(Online, "beta", 0.0)
    variant: str = setting("grpo", "a paper's choice of what follows", choices=tuple(VARIANTS))
    baseline: str = setting("mean", "within a group", choices=("mean", "leave-one-out"))
    average: str = setting(
        "token",
        "the loss over all tokens, over each answer first, or over a constant length",
        choices=("token", "answer", "constant"),
    )
    clip_high: float | None = setting(None, "the clip range above 1, if another", positive=True)
    resamples: int = setting(0, "tries to replace groups that were all paid alike", low=0)
    overlong_share: float = setting(
        0.0, "of max_new_tokens, over which a penalty grows to 1", low=0, high=1
    )
    weighted_kl: bool = setting(True, "weight the KL by the ratio, so that its gradient is right")


@dataclass(frozen=True)
class Judging:
    rows: int | None = setting(None, "at most this many", low=1)
    sample: bool = setting(False, "draw the answers instead of taking the likeliest tokens")
    seed: int = setting(0, "of the draws", low=0, high=2**32 - 1)
    max_new_tokens: int | None = setting(None, "else the run's", low=1, high=2**20)
    columns: tuple[str, ...] | None = setting(None, "your columns' roles; else the run's")


@dataclass(frozen=True)
class Labelling(Reading):
    needs: ClassVar[str] = "prompt"

    temperature: float = changed(Reading, "temperature", 0.8)


@dataclass(frozen=True)
class Replying:
    max_new_tokens: int = setting(256, "in a reply", low=1, high=2**20)
    temperature: float = setting(0.0, "0 takes the likeliest tokens", low=0)
    seed: int | None = setting(None, "makes the draws repeat", low=0, high=2**32 - 1)
    chat: bool | None = setting(None, "use the chat template; else as in training")


METHODS: dict[str, tuple[type[Training], str]] = {
    "sft": (SFT, "learn to give the replies in the data"),
    "reward": (Reward, "learn to score chosen replies above rejected ones"),
    "dpo": (DPO, "learn to prefer chosen replies, with no reward model"),
    "ppo": (PPO, "RLHF: raise a reward, within a KL penalty, with a value head"),
    "grpo": (GRPO, "raise a reward by comparing answers to the same prompt"),
}


def chosen(method: str, given: dict[str, Any]) -> Training:
    """A variant's choices give way to the user's."""
    given = {name: value for name, value in given.items() if value is not None}
    return build(METHODS[method][0], VARIANTS.get(str(given.get("variant")), {}) | given)
