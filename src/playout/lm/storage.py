"""Models on disk and on the hub: finding them and opening them."""

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from transformers.utils.hub import cached_file

from playout.errors import PlayoutError
from playout.lm.encoding import Encoder
from playout.lm.settings import Reading

MODEL, ADAPTER = "model", "adapter"  # in a run folder
OTHER_SENSES = re.compile("vision|visual|audio|multi_modal")  # parts that text never reaches


class Source(NamedTuple):
    name: str  # an absolute folder, or a name on the hub
    remote_code: bool = False
    revision: str | None = None  # the hub's commit, or a digest of the folder's weights

    @classmethod
    def find(cls, given: Any, remote_code: bool = False) -> "Source":
        """A run stands for its model. A name on the hub is pinned to its present commit."""
        if not isinstance(given, str | os.PathLike):
            raise PlayoutError(
                "Give a model by its hub name or its folder; `save_pretrained` makes one."
            )
        name, folder = os.fspath(given), Path(given).expanduser()
        if folder.is_dir():
            if (folder / ".lock").exists() or (folder / "metrics.jsonl").exists():
                return cls.of_run(folder, remote_code)
            return cls(str(folder.resolve()), remote_code, _digest(folder))
        if name.count("/") > 1 or name.startswith((".", "/", "~")) or folder.exists():
            raise PlayoutError(f"There is no folder {name}. Give a model's folder or its hub name.")
        if "/" in name and folder.parent.is_dir():
            hint = f"There is no folder {name}, and the hub has no such model for you."
        else:
            hint = f"Cannot find the model {name} on the hub."
        with _explained(hint):
            file = cls(name).file("config.json") or cls(name).file("adapter_config.json")
            if file is None:
                raise ValueError("check the name and your connection, and log in if it is gated.")
        return cls(name, remote_code, Path(file).parent.name)

    @classmethod
    def of_run(cls, run: Path, remote_code: bool) -> "Source":
        if not (run / MODEL).is_dir():
            raise PlayoutError(
                f"{run} has no {MODEL}/ folder. If it is a language model's run that was killed, "
                f"`playout resume {run}` finishes it and writes one."
            )
        return cls(str((run / MODEL).resolve()), remote_code, _digest(run / MODEL))

    @property
    def base(self) -> "Source | None":
        """The model that this is an adapter for, if it is one."""
        if self.file("config.json") or not (file := self.file("adapter_config.json")):
            return None
        base = json.loads(Path(file).read_bytes())["base_model_name_or_path"]
        return Source.find(base, self.remote_code)

    def config(self) -> Any:
        with self._opening():
            if base := self.base:
                return base.config()
            return transformers.AutoConfig.from_pretrained(self.name, **self._options)

    def encoder(self, how: Reading | None = None) -> Encoder:
        with self._opening():
            if (base := self.base) and not self.file("tokenizer_config.json"):
                return base.encoder(how)
            tokenizer = transformers.AutoTokenizer.from_pretrained(self.name, **self._options)
            if not tokenizer("a", add_special_tokens=False).input_ids:
                raise ValueError("it has no tokenizer; save one there with `save_pretrained`")
            file = (base or self).file("generation_config.json")
            ends = json.loads(Path(file).read_bytes()).get("eos_token_id") if file else None
            return Encoder(tokenizer, ends, how)

    def network(self, dtype: torch.dtype, classifier: bool = False) -> Any:
        """On the CPU, with any adapter merged. A classifier's new head starts at zero."""
        with self._opening():
            if base := self.base:
                network = base.network(torch.float32, classifier)
                merged = self.adapt(network).merge_and_unload()
                return narrowed(merged.requires_grad_().eval(), dtype)
            config, options = self.config(), dict(self._options)
            if getattr(config, "quantization_config", None):
                raise ValueError("it is quantised; give the model that it was made from")
            kind: Any = transformers.AutoModelForCausalLM
            if classifier:
                kind = transformers.AutoModelForSequenceClassification
                options |= {} if is_classifier(config) else {"num_labels": 1}
            elif is_classifier(config):
                raise ValueError("it is a reward model, which writes no text; it can be a --reward")
            network, report = kind.from_pretrained(
                self.name, dtype=dtype, use_safetensors=True, output_loading_info=True, **options
            )
            for name in report["missing_keys"]:
                if not name.startswith("score.") or is_classifier(config):
                    raise ValueError(f"it has no weights for {name}, so it is not a causal model")
                torch.nn.init.zeros_(network.get_parameter(name))
            for name, weight in network.named_parameters():
                weight.requires_grad_(not OTHER_SENSES.search(name))
            return network.eval()  # for good: dropout would make a ratio differ from 1

    def adapt(self, base: Any) -> Any:
        """Puts this adapter into `base`, in place, and returns peft's wrapper."""
        import peft

        with self._opening():
            if not self.file("adapter_model.safetensors"):
                raise ValueError("its adapter is not in safetensors, and a pickle is never opened")
            options: Any = {"torch_device": "cpu", "autocast_adapter_dtype": False}
            return peft.PeftModel.from_pretrained(
                base, self.name, revision=self.revision, **options
            )

    def file(self, name: str) -> str | None:
        options: Any = {"revision": self.revision, "_raise_exceptions_for_missing_entries": False}
        return cached_file(self.name, name, **options)

    @property
    def _options(self) -> dict[str, Any]:
        return {"revision": self.revision, "trust_remote_code": self.remote_code}

    def _opening(self) -> contextlib.AbstractContextManager[None]:
        return _explained(f"Cannot open the model {self.name}.")


def is_classifier(config: Any) -> bool:
    return any(name.endswith("SequenceClassification") for name in config.architectures or ())


def with_adapters(network: Any, rank: int, seed: int) -> Any:
    """Adds LoRA to every linear layer in place, and returns peft's wrapper."""
    import peft

    transposed = any(type(layer).__name__ == "Conv1D" for layer in network.modules())
    config = peft.LoraConfig(
        r=rank,
        lora_alpha=2 * rank,
        target_modules="all-linear",
        exclude_modules=["score"] if hasattr(network, "score") else None,
        fan_in_fan_out=transposed,
    )
    with torch.random.fork_rng([]), _explained("Cannot add LoRA to this model."):
        torch.default_generator.manual_seed(seed)
        adapted = peft.get_peft_model(network, config, autocast_adapter_dtype=False)
    if hasattr(network, "score"):
        network.score.requires_grad_()
    return adapted.eval()


def _digest(folder: Path) -> str:
    """Of evenly spaced pieces of the weights, which is enough to see that they were trained on."""
    digest = hashlib.sha256()
    for file in sorted(folder.glob("*.safetensors")):
        with _explained(f"Cannot read {file}."), file.open("rb") as stream:
            size = file.stat().st_size
            for start in range(0, size, max(2**14, size // 256)):
                stream.seek(start)
                digest.update(stream.read(2**14))
    return digest.hexdigest()[:40]


def narrowed(network: Any, dtype: torch.dtype) -> Any:
    """Buffers stay as they are: rotary frequencies in bf16 would be wrong."""
    for weight in network.parameters():
        weight.data = weight.data.to(dtype)
    return network


@contextlib.contextmanager
def _explained(failure: str) -> Iterator[None]:
    try:
        with hushed():
            yield
    except PlayoutError:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        if "trust_remote_code" in str(error):
            cause = "It has code of its own. Read that, then allow it with --trust-remote-code."
        elif "model.safetensors" in cause:
            cause += " Weights must be in safetensors: a pickle is never opened."
        raise PlayoutError(f"{failure} {cause[:1].upper()}{cause[1:]}") from error


@contextlib.contextmanager
def hushed() -> Iterator[None]:
    """What transformers would warn of here, we check ourselves."""
    log = transformers.utils.logging
    level, bars = log.get_verbosity(), log.is_progress_bar_enabled()
    log.set_verbosity_error()
    log.disable_progress_bar()
    try:
        yield
    finally:
        log.set_verbosity(level)
        if bars:
            log.enable_progress_bar()
