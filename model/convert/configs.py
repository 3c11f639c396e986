"""A model's shape, to and from the config.json of `transformers`."""

from collections.abc import Mapping
from typing import Any

from unicoder.errors import UserError
from unicoder.model.config import ModelConfig

# What our encoder takes for granted, as their settings say it.
_XLM = {"gelu_activation": True, "causal": False, "asm": False, "is_encoder": True}
_XLM_R = {"hidden_act": "gelu", "position_embedding_type": "absolute", "pad_token_id": 1}


def config_from_transformers(theirs: Mapping[str, Any], source: str) -> ModelConfig:
    kind = theirs.get("model_type")
    if kind not in ("xlm", "xlm-roberta"):
        raise UserError(
            f"{source} is of the architecture {kind}; supported are xlm and xlm-roberta"
        )
    for name, value in {**(_XLM if kind == "xlm" else _XLM_R), "tie_word_embeddings": True}.items():
        if theirs.get(name, value) != value:
            raise UserError(f"{source} has {name} = {theirs[name]}; only {value} is supported")
    try:
        return _xlm(theirs) if kind == "xlm" else _xlm_r(theirs)
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(f"the config.json of {source} is incomplete: {error}") from None


def _xlm(theirs: Mapping[str, Any]) -> ModelConfig:
    has_languages = theirs.get("n_langs", 1) > 1 and theirs.get("use_lang_emb", True)
    ids = theirs["lang2id"] if has_languages else {}  # rows are matched by name, so it must say
    return ModelConfig(
        theirs.get("vocab_size") or theirs["n_words"],
        tuple(sorted(ids, key=lambda language: int(ids[language]))),
        "xlm",
        theirs["n_layers"],
        theirs["emb_dim"],
        theirs["n_heads"],
        has_languages,
        theirs["max_position_embeddings"],
        eps=theirs.get("layer_norm_eps", 1e-12),
    )


def _xlm_r(theirs: Mapping[str, Any]) -> ModelConfig:
    return ModelConfig(
        theirs["vocab_size"],
        (),
        "xlm-r",
        theirs["num_hidden_layers"],
        theirs["hidden_size"],
        theirs["num_attention_heads"],
        language_embeddings=False,
        positions=theirs["max_position_embeddings"] - 2,
        feed_forward=theirs["intermediate_size"],
        eps=theirs.get("layer_norm_eps", 1e-12),
    )


def config_for_transformers(config: ModelConfig, ids: Mapping[str, int]) -> dict[str, Any]:
    """`ids` are those of the bos, eos, pad, unk and mask tokens."""
    shared: dict[str, Any] = {"vocab_size": config.vocab_size, "layer_norm_eps": config.eps}
    shared |= {f"{role}_token_id": ids[role] for role in ("bos", "eos", "pad")}
    if config.labels:
        shared["id2label"] = dict(enumerate(config.labels))
        shared["label2id"] = {label: number for number, label in enumerate(config.labels)}
    if config.architecture != "xlm":
        return shared | {
            "model_type": "xlm-roberta" if config.switches.roberta_input else "megatron-bert",
            "num_hidden_layers": config.layers,
            "hidden_size": config.hidden,
            "num_attention_heads": config.heads,
            "intermediate_size": config.feed_forward,
            "max_position_embeddings": config.positions + 2 * config.switches.roberta_input,
            "type_vocab_size": 1,
        }
    languages = config.languages if config.language_embeddings else ()
    return shared | {
        "model_type": "xlm",
        "n_layers": config.layers,
        "emb_dim": config.hidden,
        "n_heads": config.heads,
        "max_position_embeddings": config.positions,
        "n_langs": max(1, len(languages)),
        "use_lang_emb": bool(languages),
        "lang2id": {language: row for row, language in enumerate(languages)},
        "mask_token_id": ids["mask"],
        **{f"{role}_index": token for role, token in ids.items()},
    }
