"""Checking what a name claims of a text's language against the text itself.

The evidence is the script, and py3langid where it knows the language. It chooses no
reading: the languages of small corpora are the very ones that identifiers do not know.
"""

from collections.abc import Iterable, Sequence
from functools import cache, lru_cache, partial
from statistics import StatisticsError, correlation
from typing import Any

import regex

from unicoder.trainer.base.languages import (
    base_language,
    is_tag,
    language_name,
    script_of,
    standard,
)

SAMPLE_ROWS, SAMPLE_CHARACTERS = 200, 1000
_FEWEST_LETTERS = 6
FEWEST_LINES, RELATED = 20, 0.4  # for a correlation of lengths to tell; that of translations
_SURE, _PLAUSIBLE, _RULED_OUT = 0.8, 0.25, 0.01  # the identifier's probabilities
_LEAST_SHARE = 0.1  # of the letters in a language's own script; technical text is largely Latin
_UNICODE_SCRIPTS = {"Hans": ["Hani"], "Hant": ["Hani"], "Jpan": ["Hani", "Hira", "Kana"],
                    "Kore": ["Hang", "Hani"]}  # fmt: skip
# The identifier takes the members of each group for one another.
_CONFUSED = [
    {"id", "ms"}, {"bs", "hr", "sr", "sh"}, {"no", "nb", "nn"}, {"zh", "wuu", "yue"},
    {"ar", "ary", "arz"}, {"en", "pcm"}, {"tl", "fil"}, {"xh", "zu"}, {"nso", "st"},
]  # fmt: skip
_NO_LANGUAGE = "zxx"


def sample_of(texts: Iterable[str]) -> str:
    """Enough of the texts to tell their language by, from all of them alike."""
    distinct = list(dict.fromkeys(filter(None, texts)))
    step = max(1, sum(min(len(text), 200) for text in distinct) // SAMPLE_CHARACTERS)
    return " ".join(text[:200] for text in distinct[::step])


def mismatch(sample: str, tag: str) -> str | None:
    """What shows that a sample is not in the language `tag`, to end a sentence, if anything."""
    if len(_letters(sample)) < _FEWEST_LETTERS:
        return None
    own, likeliest = _probability(sample, tag), _likeliest(sample)
    if not fits_script(sample, tag):
        instead = f", and reads as {language_name(likeliest)}" if likeliest else ""
        return f"is not in its script, {script_of(standard(tag))}{instead}"
    if likeliest and own is not None and own < _RULED_OUT:
        return f"reads as {language_name(likeliest)}"
    return None


def fits_script(sample: str, tag: str) -> bool:
    """Whether a sample may be in the script of `tag`. It may if that script is not known."""
    script = script_of(standard(tag)) if is_tag(tag) else None
    letters = _letters(sample)
    if not (script and letters):
        return True
    try:
        classes = "".join(
            rf"\p{{Script={name}}}" for name in _UNICODE_SCRIPTS.get(script, [script])
        )
        share = len(regex.sub(f"[^{classes}]+", "", letters)) / len(letters)
    except regex.error:  # a script of ISO 15924 that Unicode does not name
        return True
    return share >= (0.5 if script == "Latn" else _LEAST_SHARE)


def reads_as(sample: str, tag: str, least: float = _SURE) -> bool:
    """Whether the identifier is sure that a sample is in the language `tag`."""
    return (_probability(sample, tag) or 0) >= least


def is_unlikely(sample: str, tag: str) -> bool:
    """Whether the script or the identifier speaks against `tag`, though not for another."""
    own = _probability(sample, tag) if len(_letters(sample)) >= 3 * _FEWEST_LETTERS else None
    return not fits_script(sample, tag) or (own is not None and own < _RULED_OUT)


def are_swapped(samples: Sequence[str], tags: Sequence[str]) -> bool:
    """Whether one of two sides is in the other's language or script, and neither is in its own."""
    return any(
        any(map(fits, samples[::-1], tags)) and not any(map(fits, samples, tags))
        for fits in (partial(reads_as, least=_PLAUSIBLE), fits_script)
    )


def _letters(sample: str) -> str:
    return "".join(filter(str.isalpha, sample))


def _likeliest(sample: str) -> str | None:
    code = next(iter(_probabilities(sample)))
    return standard(code) if code != _NO_LANGUAGE and reads_as(sample, code) else None


def _probability(sample: str, tag: str) -> float | None:
    """The identifier's probability for `tag`, or None if it does not know that language."""
    code, found = base_language(tag), _probabilities(sample)
    if is_tag(tag) and script_of(standard(tag)) != script_of(code):  # such as romanised Hindi
        return None
    codes = next((group for group in _CONFUSED if code in group), {code}) & found.keys()
    return sum(found[code] for code in codes) if codes else None


@lru_cache(64)
def _probabilities(sample: str) -> dict[str, float]:
    """Each language's probability, the likeliest first."""
    return dict(_identifier().rank(sample))


@cache
def _identifier() -> Any:
    # From 0.4 on, its model is NumPy arrays, which it loads with pickles forbidden.
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def lengths_agree(first: Iterable[str], second: Iterable[str]) -> bool:
    """Whether a long text has a long one beside it, as translations do."""
    try:
        return correlation(list(map(len, first)), list(map(len, second))) > RELATED
    except StatisticsError:
        return False
