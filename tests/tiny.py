"""Tiny random language models, and ways to look inside their training."""

import functools
import tempfile
from pathlib import Path

import numpy as np
import tokenizers
import torch
import transformers

from playout import lm
from playout.lm import settings, tasks, training
from playout.lm.model import Model
from playout.lm.storage import Source
from playout.runs.plan import Plan

torch.set_num_threads(1)
transformers.utils.logging.disable_progress_bar()
HOME = tempfile.TemporaryDirectory()
CORPUS = "Answer: yes no one two three four what is the user assistant system Human Assistant " * 9
CHAT = (
    "{% for m in messages %}<start>{{ m.role }}\n{{ m.content }}<end>{{ '\n' }}{% endfor %}"
    "{% if add_generation_prompt %}<start>assistant{{ '\n' }}{% endif %}"
)
SIZES = dict(
    hidden_size=32, intermediate_size=64, num_hidden_layers=2, num_attention_heads=4,
    num_key_value_heads=2, head_dim=8, max_position_embeddings=512, initializer_range=0.15,
)  # fmt: skip
KINDS = {
    "llama": dict(SIZES, tie_word_embeddings=True, attention_dropout=0.3),
    "gpt2": dict(n_embd=32, n_layer=2, n_head=4, n_positions=512, initializer_range=0.15),
    "qwen2": SIZES,
    "qwen3": SIZES,
    "gemma": SIZES,
    "gemma2": dict(SIZES, final_logit_softcapping=2.0, attn_logit_softcapping=1.0),
    "gemma3_text": dict(SIZES, sliding_window=4),
    "mistral": dict(SIZES, sliding_window=4),
    "mamba": dict(hidden_size=32, num_hidden_layers=2, state_size=4),
    "lfm2": dict(SIZES, layer_types=["conv", "full_attention"], block_auto_adjust_ff_dim=False),
}
SHARING = ["llama", "gpt2", "qwen2", "qwen3", "gemma"]  # the others must take the plain path


def tokenizer(template=CHAT, bos=False):
    """As SmolLM2's, it pads with its EOS."""
    core = tokenizers.Tokenizer(tokenizers.models.BPE())
    core.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        special_tokens=["<bos>", "<start>", "<end>"],
        initial_alphabet=tokenizers.pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    core.train_from_iterator([CORPUS], trainer)
    if bos:
        core.post_processor = tokenizers.processors.TemplateProcessing(
            single="<bos> $A", special_tokens=[("<bos>", 0)]
        )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<bos>", eos_token="<end>", pad_token="<end>",
        chat_template=template,
    )  # fmt: skip


@functools.cache
def folder(kind="llama", dtype=torch.float32, classifier=False):
    path, words = Path(tempfile.mkdtemp(dir=HOME.name), kind), tokenizer()
    ids = dict(vocab_size=len(words) + 3, bos_token_id=0, eos_token_id=2, pad_token_id=2)
    config = transformers.AutoConfig.for_model(kind, **KINDS[kind], **ids, num_labels=1)
    auto = "AutoModelForSequenceClassification" if classifier else "AutoModelForCausalLM"
    torch.manual_seed(0)
    network = getattr(transformers, auto).from_config(config).to(dtype)
    if not classifier:  # none of which may reach a sample or a score
        unwanted = dict(do_sample=True, temperature=0.1, top_k=2, repetition_penalty=3.0)
        network.generation_config.update(**unwanted)
    network.save_pretrained(path)
    words.save_pretrained(path)
    return path


def model(kind="llama", precision="fp32", classifier=False):
    source = Source.find(folder(kind, classifier=classifier))
    return Model(source, "auto", precision, 500, classifier)


def plain(path, classifier=False):
    """As transformers opens it, knowing nothing of playout."""
    auto = "AutoModelForSequenceClassification" if classifier else "AutoModelForCausalLM"
    return getattr(transformers, auto).from_pretrained(path, attn_implementation="eager").eval()


def naive_log_probs(network, text, temperature=1.0):
    ids = torch.tensor(text.ids.astype(np.int64))
    log_probs = (network(ids[None]).logits[0].float() / temperature).log_softmax(-1)
    return log_probs[text.targets - 1, ids[text.targets]]


def train(method, data, model=None, **options):
    defaults = {"quiet": True, "holdout": 0, "max_new_tokens": 6}
    return lm.train(method, model or folder(), data, **defaults | options)


def job(method, data, model=None, reward=None, **options):
    """Each update leaves its gradient in `gradients`."""
    chosen = settings.chosen(method, {"holdout": 0, "max_new_tokens": 6} | options)
    given = {"data": data, "eval_data": None, "reward": reward}
    task, _ = tasks.prepare(method, model or folder(), chosen, given, True)
    tasks.planned(task, Plan())
    made = training._job(task)
    made.gradients, step = [], made.optimiser.step

    def noting(rate):
        found = made.optimiser.gradients()
        made.gradients.append({name: x.float().cpu().clone() for name, x in found.items()})
        return step(rate)

    made.optimiser.step = noting
    return made


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def lengths(completions, **columns):
    return [len(str(completion)) % 5 for completion in completions]


WORDS = ["one", "two", "three", "four", "yes", "no"]
PAIRS = [
    {"prompt": f"what is {a} {b}", "chosen": f" {a} yes", "rejected": f" {b} no no"}
    for a in WORDS[:4]
    for b in WORDS[:3]
]
