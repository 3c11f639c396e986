"""XLM's tokenizer: Moses, lower case, then fastBPE, as `transformers` runs it."""

import json
import tempfile
from pathlib import Path
from typing import Any, NoReturn

from unicoder.errors import UserError
from unicoder.trainer.base.files import check_format
from unicoder.trainer.tokenizer.base import Specials, Tokenizer

FORMAT = 1


class Moses(Tokenizer):
    """XLM's tokenizer, whose rules depend on the language and whose vocabulary is fixed."""

    file_name = "tokenizer.xlm.json"
    export_caveat = (
        "`transformers` cuts all text for XLM by the rules of English, so in other languages some "
        "ids differ from those of training, and Chinese and Thai are not segmented."
    )

    def __init__(self, content: bytes) -> None:
        from transformers import XLMTokenizer

        super().__init__(content)
        stored = json.loads(content)
        check_format(stored["format"], FORMAT, self.file_name)
        self.pieces = stored["pieces"]
        ids = {piece: token for token, piece in enumerate(self.pieces)}
        with tempfile.TemporaryDirectory() as scratch:
            vocabulary, merges = Path(scratch, "vocab.json"), Path(scratch, "merges.txt")
            vocabulary.write_text(json.dumps(ids))
            merges.write_text("".join(f"{merge}\n" for merge in stored["merges"]), encoding="utf-8")
            # XLM was trained on text that opens with </s>, though `transformers` opens with <s>.
            self._theirs = XLMTokenizer(
                vocabulary, merges, bos_token="</s>", do_lowercase_and_remove_accent=stored["lower"]
            )
        reserved = (ids[p] for p in ("<s>", *(f"<special{n}>" for n in range(10))) if p in ids)
        end, mask = ids["</s>"], ids["<special1>"]
        self.specials = Specials(end, ids["<pad>"], end, ids["<unk>"], mask, tuple(reserved))

    @classmethod
    def of(cls, theirs: Any) -> "Moses":
        """Builds one from an `XLMTokenizer` of `transformers`."""
        merges = sorted(theirs.bpe_ranks, key=theirs.bpe_ranks.get)
        stored = {
            "format": FORMAT,
            "lower": theirs.do_lowercase_and_remove_accent,
            "pieces": sorted(theirs.encoder, key=theirs.encoder.get),
            "merges": [" ".join(pair) for pair in merges],
        }
        return cls(json.dumps(stored, ensure_ascii=False).encode())

    def _encode(self, sentences: list[str], lang: str | None) -> list[list[int]]:
        lang = (lang or "en").lower().replace("_", "-").partition("-")[0]
        try:
            # The public `tokenize` does not pass the language on.
            tokens = [self._theirs._tokenize(text, lang=lang) for text in sentences]
        except ImportError as error:
            raise UserError(
                f"XLM segments {lang} with {error.name}: pip install {error.name}"
            ) from None
        return [self._theirs.convert_tokens_to_ids(words) for words in tokens]

    def _decode(self, ids: list[int]) -> str:
        return "".join(self.pieces[token] for token in ids).replace("</w>", " ").strip()

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise UserError("XLM's vocabulary cannot be extended or trimmed; XLM-R's and ours can")

    with_characters = with_merges = restricted_to = encode_piece = _refuse

    def for_transformers(self) -> Any:
        return self._theirs
