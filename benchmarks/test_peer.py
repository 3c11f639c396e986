import torch
import transformers

from benchmarks.finetuning import loss_in_parts
from tests.foreign import latin_lines, save_xlm_r
from tests.sample import write_sample_corpus


def test_the_peers_loss_and_gradients_are_those_of_its_whole_batch(tmp_path):
    write_sample_corpus(tmp_path / "corpus")
    folder = save_xlm_r(tmp_path / "model", latin_lines(tmp_path / "corpus"))
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder, num_labels=3)
    texts = ["the cat " * count + "sat" for count in (3, 30, 1, 12, 28, 3, 9)]
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    batch = {**tokenizer(texts, padding=True, return_tensors="pt"), "labels": torch.arange(7) % 3}
    whole, parts = (
        [loss, *torch.autograd.grad(loss, list(model.parameters()))]
        for loss in (model(**batch).loss, loss_in_parts(model, batch))
    )
    torch.testing.assert_close(parts, whole)
