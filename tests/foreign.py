"""Small XLM and XLM-R models with random weights, built by `transformers` alone."""

import io
import json

import sentencepiece
import tokenizers
import torch
import transformers

XLM_LANGUAGES = ["zh", "de", "fr", "en"]  # not in alphabetical order, so that only names can match


def save(folder, config, tokenizer):
    torch.manual_seed(0)
    model = transformers.AutoModelForMaskedLM.from_config(config)
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def latin_lines(corpus):
    paths = sorted(corpus.glob("mono/[ef]*/*"))
    return [line for path in paths for line in path.read_text().splitlines()]


def save_xlm(folder, lines):
    specials = ["<s>", "</s>", "<pad>", "<unk>", *(f"<special{number}>" for number in range(10))]
    bpe = tokenizers.Tokenizer(tokenizers.models.BPE(end_of_word_suffix="</w>"))
    bpe.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=400, special_tokens=specials, end_of_word_suffix="</w>", show_progress=False
    )
    bpe.train_from_iterator([line.lower() for line in lines], trainer)
    folder.mkdir()
    bpe.model.save(str(folder))
    ids = {language: number for number, language in enumerate(XLM_LANGUAGES)}
    size = len(json.loads((folder / "vocab.json").read_bytes()))
    config = transformers.XLMConfig(
        vocab_size=size, emb_dim=32, n_layers=3, n_heads=2, n_langs=4, lang2id=ids
    )
    return save(
        folder, config, transformers.XLMTokenizer(folder / "vocab.json", folder / "merges.txt")
    )


def save_xlm_r(folder, lines):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_writer=model, vocab_size=300, minloglevel=2
    )
    learnt = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    pieces = [(learnt.id_to_piece(token), learnt.get_score(token)) for token in range(3, 300)]
    vocabulary = [
        *((name, 0.0) for name in ("<s>", "<pad>", "</s>", "<unk>")),
        *pieces,
        ("<mask>", 0.0),
    ]
    config = transformers.XLMRobertaConfig(
        vocab_size=len(vocabulary), hidden_size=32, num_hidden_layers=3, num_attention_heads=2,
        intermediate_size=37, max_position_embeddings=514, type_vocab_size=1,
    )  # fmt: skip
    return save(folder, config, transformers.XLMRobertaTokenizer(vocab=vocabulary))
