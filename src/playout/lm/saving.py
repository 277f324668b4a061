"""Writes a run's `model/` and `adapter/`."""

import contextlib
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import safetensors
import torch
import transformers
from torch import Tensor

from playout.errors import PlayoutError, describe
from playout.lm.encoding import Encoder
from playout.lm.storage import ADAPTER, MODEL, Source, hushed, narrowed, with_adapters


def export(
    run: Path,
    source: Source,
    encoder: Encoder,
    weights: Iterable[tuple[str, Tensor]],
    *,
    classifier: bool,
    lora: int,
    dtype: torch.dtype,
) -> None:
    """Writes `source` with its trained `weights` as a model that plain transformers opens."""
    network = source.network(dtype, classifier)
    adapted = with_adapters(network, lora, 0) if lora else None
    own = dict(network.named_parameters())
    for name, trained in weights:
        if name in own:  # PPO's value head is not
            own[name].data = trained
    if adapted is not None:
        if not (classifier or source.base):  # else an adapter alone would not be the model
            with _replaced(run / ADAPTER) as draft:
                adapted.save_pretrained(draft, save_embedding_layers=False)
        network = adapted.merge_and_unload()
    if classifier:
        _pad_apart(network, encoder)
    else:
        network.generation_config.eos_token_id = encoder.ends
        try:
            network.generation_config.validate(strict=True)
        except ValueError:  # as with a temperature but no sampling; it would not be saved
            network.generation_config = transformers.GenerationConfig(eos_token_id=encoder.ends)
    with _replaced(run / MODEL) as draft:
        narrowed(network, dtype).save_pretrained(draft)
        encoder.tokenizer.save_pretrained(draft)
        if network.config is not network.config.get_text_config():  # it also takes images or sound
            for name in ("preprocessor_config.json", "processor_config.json"):
                if file := source.file(name):
                    shutil.copyfile(file, draft / name)


def _pad_apart(network: Any, encoder: Encoder) -> None:
    """A classifier scores the last token that is not padding, so padding must not be an EOS."""
    tokenizer = encoder.tokenizer
    specials = [tokenizer.pad_token_id, *tokenizer.all_special_ids]
    pad = next((token for token in specials if token not in (None, *encoder.ends)), None)
    if pad is None:
        tokenizer.add_special_tokens({"pad_token": "<|padding|>"})
        if len(tokenizer) > network.get_input_embeddings().num_embeddings:
            network.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    else:
        tokenizer.pad_token_id = pad
    for config in (network.config, network.config.get_text_config()):
        config.pad_token_id = tokenizer.pad_token_id


@contextlib.contextmanager
def _replaced(folder: Path) -> Iterator[Path]:
    """The folder is whole or, for a moment, absent."""
    draft, old = (folder.with_name(f".{folder.name}.{kind}") for kind in ("partial", "old"))
    for leftover in (draft, old):
        shutil.rmtree(leftover, ignore_errors=True)
    try:
        with hushed():
            yield draft
        for file in draft.glob("*.safetensors"):  # which are written for their owner alone
            file.chmod(draft.stat().st_mode & 0o666)
        if folder.exists():
            folder.rename(old)
        draft.rename(folder)
    except (OSError, safetensors.SafetensorError) as error:
        raise PlayoutError(
            f"Cannot write {folder}: {describe(error)}\nThe training is saved: mend that, then "
            f"`playout resume {folder.parent}`."
        ) from error
    finally:
        for leftover in (draft, old):
            shutil.rmtree(leftover, ignore_errors=True)
