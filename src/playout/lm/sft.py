"""Supervised fine-tuning: the mean loss over the assistant's tokens in a batch."""

from torch import Tensor

from playout.lm.job import TuningJob
from playout.runs.job import Row


class Job(TuningJob):
    def learn(self, rows: list[int], step: int) -> Row:
        texts = [text for row in rows for text in self.task.items[row].texts]
        tokens = sum(len(text.targets) for text in texts)

        def loss(pack: list[int]) -> dict[str, Tensor]:
            return {"loss": -self.model.score([texts[i] for i in pack]).log_probs.sum() / tokens}

        return self.update([[text] for text in texts], loss) | {"tokens": tokens}
