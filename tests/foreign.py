"""Small models of each family, with random weights, built by `transformers` alone."""

import io
import json

import sentencepiece
import tokenizers
import torch
import transformers

XLM_LANGUAGES = ["zh", "de", "fr", "en"]  # not in alphabetical order, so that only names can match
BERT_TOKENS = ["[CLS]", "[SEP]", "[PAD]", "[UNK]", "[MASK]"]
SHAPE = {
    "hidden_size": 32,
    "num_hidden_layers": 4,
    "num_attention_heads": 2,
    "intermediate_size": 37,
}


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


def trained_tokenizer(backend, trainer, lines, names, pair):
    """`names` are the start, end, pad, unknown and mask tokens."""
    backend.train_from_iterator(lines, trainer)
    start, end, *_ = names
    backend.post_processor = tokenizers.processors.TemplateProcessing(
        f"{start} $A {end}", pair, [(name, backend.token_to_id(name)) for name in (start, end)]
    )
    roles = (f"{role}_token" for role in ("cls", "sep", "pad", "unk", "mask"))
    inputs = ["input_ids", *["token_type_ids"] * (":1" in pair), "attention_mask"]
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, model_input_names=inputs, **dict(zip(roles, names, strict=True))
    )


def save_bert(folder, lines):
    backend = tokenizers.Tokenizer(tokenizers.models.WordPiece(unk_token="[UNK]"))
    backend.normalizer = tokenizers.normalizers.BertNormalizer(lowercase=False)
    backend.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    backend.decoder = tokenizers.decoders.WordPiece()
    unused = [f"[unused{number}]" for number in range(5)]
    trainer = tokenizers.trainers.WordPieceTrainer(
        vocab_size=400, special_tokens=[*unused, *BERT_TOKENS], show_progress=False
    )
    pair = "[CLS] $A [SEP] $B:1 [SEP]:1"
    tokenizer = trained_tokenizer(backend, trainer, lines, BERT_TOKENS, pair)
    return save(folder, transformers.BertConfig(vocab_size=len(tokenizer), **SHAPE), tokenizer)


def save_modernbert(folder, lines, multilingual=False):
    """mmBERT has Gemma's kind of tokenizer, and one rotary base for all its blocks."""
    names = ["<bos>", "<eos>", "<pad>", "<unk>", "<mask>"] if multilingual else BERT_TOKENS
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token=names[3]))
    cutters = tokenizers.pre_tokenizers
    backend.pre_tokenizer = cutters.Metaspace() if multilingual else cutters.ByteLevel(False)
    decoders, every_byte = tokenizers.decoders, [] if multilingual else cutters.ByteLevel.alphabet()
    backend.decoder = decoders.Metaspace() if multilingual else decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=400 + len(every_byte),
        special_tokens=names[::-1],
        initial_alphabet=every_byte,
        show_progress=False,
    )
    tokenizer = trained_tokenizer(
        backend, trainer, lines, names, "{0} $A {1} $B {1}".format(*names)
    )
    ids = dict.fromkeys(["bos_token_id", "cls_token_id"], 4) | dict.fromkeys(
        ["eos_token_id", "sep_token_id"], 3
    )
    config = transformers.ModernBertConfig(
        vocab_size=len(tokenizer) + 3, pad_token_id=2, local_attention=12, **ids, **SHAPE,
        **{"local_rope_theta": 160_000, "global_attn_every_n_layers": 2} if multilingual else {},
    )  # fmt: skip
    return save(folder, config, tokenizer)


def save_sentence_model(folder, source, pooling, dense=False, **options):
    """`source`'s encoder with no language-model head, as `sentence-transformers` saves it."""
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    stack = [modules.Transformer(str(source), max_seq_length=24), modules.Pooling(32, pooling)]
    stack += [modules.Dense(32, 20), modules.Dense(20, 12, False, torch.nn.Identity())] * dense
    model = SentenceTransformer(modules=[*stack, modules.Normalize()], device="cpu", **options)
    model.save(str(folder), create_model_card=False)
    return folder
