"""One translation model, and how each family of them is told the languages."""

import re
from collections.abc import Sequence
from typing import Any

import torch

from unicoder.errors import UserError
from unicoder.trainer.base.languages import base_language, closest
from unicoder.trainer.formats.text import collapse_spaces
from unicoder.trainer.model_files.huggingface import quietly, require

MAX_TOKENS = 400  # of a sentence; the models have 512 positions or more
T5_NAMES = {"en": "English", "de": "German", "fr": "French", "ro": "Romanian"}


class Translator:
    """Translates sentences from `source` into `target`, when it is called."""

    def __init__(self, name: str, source: str, target: str, beams: int, prompt: str = "") -> None:
        require("transformers", "translate")
        from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

        try:
            with quietly():
                self._tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
                model = AutoModelForSeq2SeqLM.from_pretrained(name, trust_remote_code=False)
        except Exception as error:  # of any kind: its own, the hub's, or a missing package
            raise UserError(
                f"--translator {name} does not load as a translation model: "
                f"{str(error).strip().splitlines()[0][:300]}"
            ) from None
        self._name = name
        self._model = model.to("cuda" if torch.cuda.is_available() else "cpu").eval()
        self._prefix, self._options = "", {"num_beams": beams, "do_sample": False}
        if model.config.model_type in ("t5", "mt5", "umt5"):
            self._prefix = f"{prompt.strip()} " if prompt else self._t5_prefix(source, target)
        elif prompt:
            raise UserError(f"--prompt is for T5's family, and {name} is not of it; leave it out")
        elif model.config.model_type == "marian":
            self._prefix = self._marian_prefix(source, target)
        else:  # M2M-100, NLLB and mBART have a token for each language
            codes = self._language_tokens()
            self._tokenizer.src_lang = self._code(source, list(codes))
            self._options["forced_bos_token_id"] = codes[self._code(target, list(codes))]

    def __call__(self, sentences: Sequence[str]) -> list[str]:
        inputs = self._tokenizer(
            [self._prefix + sentence for sentence in sentences],
            padding=True, truncation=True, max_length=MAX_TOKENS, return_tensors="pt",
        ).to(self._model.device)  # fmt: skip
        longest = min(3 * inputs["input_ids"].shape[1] + 10, 500)
        with torch.no_grad(), quietly():
            output = self._model.generate(**inputs, max_new_tokens=longest, **self._options)
        texts = self._tokenizer.batch_decode(output, skip_special_tokens=True)
        return [collapse_spaces(text) for text in texts]

    def _t5_prefix(self, source: str, target: str) -> str:
        if f"<2{target.replace('-', '_')}>" in self._tokenizer.get_vocab():  # MADLAD-400
            return f"<2{target.replace('-', '_')}> "
        source, target = base_language(source), base_language(target)
        tasks: dict[str, Any] = getattr(self._model.config, "task_specific_params", None) or {}
        if task := tasks.get(f"translation_{source}_to_{target}"):
            return str(task["prefix"])
        known = [name.removeprefix("translation_") for name in tasks if "translation_" in name]
        if known or not {source, target} <= T5_NAMES.keys():
            pairs = ", ".join(known).replace("_", " ") or f"among {', '.join(T5_NAMES)}"
            raise UserError(
                f"{self._name} cannot translate {source} to {target}, only {pairs}. If it follows "
                "instructions, as Flan-T5 does, give one: --prompt 'Translate German to English:'"
            )
        return f"translate {T5_NAMES[source]} to {T5_NAMES[target]}: "

    def _marian_prefix(self, source: str, target: str) -> str:
        if codes := [code.strip("<>") for code in self._tokenizer.supported_language_codes]:
            return f">>{self._code(target, codes)}<< "
        # Longer codes may name a family of languages, and so prove nothing.
        own = self._tokenizer.source_lang, self._tokenizer.target_lang
        for its, wanted in zip(own, (source, target), strict=True):
            if its and len(its) == 2 and not closest(base_language(wanted), [its]):
                raise UserError(f"{self._name} translates {own[0]} to {own[1]}, and no other way")
        return ""

    def _language_tokens(self) -> dict[str, int]:
        if known := getattr(self._tokenizer, "lang_code_to_id", None):
            return dict(known)
        added = self._tokenizer.get_added_vocab()
        return {code: added[code] for code in added if re.fullmatch("[a-z]{3}_[A-Z][a-z]{3}", code)}

    def _code(self, tag: str, codes: list[str]) -> str:
        """The model's name for a language: `zh` is NLLB's `zho_Hans`, and `sw` its `swh_Latn`."""
        if code := closest(tag, codes):
            return code
        some = ", ".join(codes[:8]) or "none"
        raise UserError(f"{self._name} has no language {tag}; its codes include {some}")
