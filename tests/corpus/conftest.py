import pytest
import torch._dynamo  # noqa: F401  An optimizer imports it, which takes each new worker two seconds.


@pytest.fixture(autouse=True)
def short_dan(monkeypatch):
    monkeypatch.setattr("unicoder.trainer.corpus.negatives.FEWEST_STEPS", 1)
