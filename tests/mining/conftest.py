import pytest
import torch
import transformers

from tests.corpora import LETTERS


@pytest.fixture(scope="session")
def bilingual(tmp_path_factory):
    """A BERT in which a word of `tests.corpora.sentences` is near to its translations."""
    folder = tmp_path_factory.mktemp("bilingual")
    words = [
        "".join(letters[int(digit)] for digit in f"{number:03o}")
        for letters in LETTERS.values()
        for number in range(200)
    ]
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "##x", "=", *words]
    vocabulary = {piece: number for number, piece in enumerate(pieces)}
    transformers.BertTokenizer(vocabulary, do_lower_case=False).save_pretrained(folder)
    torch.manual_seed(0)
    shape = {"num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 32}
    config = transformers.BertConfig(vocab_size=len(pieces), hidden_size=128, **shape)
    model = transformers.BertModel(config)
    rows = model.embeddings.word_embeddings.weight.data
    rows[-600:] = torch.randn(200, 128).repeat(3, 1) + 0.3 * torch.randn(600, 128)
    model.save_pretrained(folder)
    return folder
