"""Where each source is published, and where its files go in a corpus."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any
from urllib.parse import quote, urlencode

import langcodes

from unicoder.errors import UserError
from unicoder.trainer.base.console import say
from unicoder.trainer.base.http import NotFoundError
from unicoder.trainer.base.languages import is_language, matching, standard
from unicoder.trainer.download.web import Web

PAPER_LANGUAGES = "en ar bg de el es fr hi ru sw th tr ur vi zh"
# As XLM chose them. Unicoder's paper names no source of Urdu, so that one is XLM's.
PAPER_PAIRS = {"MultiUN": "ar es fr ru zh", "IITB": "hi", "EUbookshop": "bg de el",
               "OpenSubtitles@v2018": "th tr vi", "GlobalVoices": "sw", "Tanzil": "ur"}  # fmt: skip
OPUS = "https://opus.nlpl.eu/opusapi/"
OPUS_NAMES = {name.partition("@")[0].lower(): name for name in PAPER_PAIRS} | {
    "opensubtitles2018": "OpenSubtitles@v2018",
    "iitbombay": "IITB",
}
_TRADITIONAL = "zh_TW", "zh_tw", "zh_Hant", "zht"
OPUS_CODES = {"zh": ("zh_CN", "zh_cn", "zhs", "cmn"), "zh-Hant": _TRADITIONAL,
              "zh-TW": _TRADITIONAL, "ja": ("jp",), "no": ("nb",), "nb": ("no",)}  # fmt: skip
HUB, WIKIPEDIA, DUMP = "https://huggingface.co", "datasets/wikimedia/wikipedia", "20231101"
XNLI = "https://dl.fbaipublicfiles.com/XNLI"
XQUAD = "https://raw.githubusercontent.com/google-deepmind/xquad/master"
TATOEBA = "https://raw.githubusercontent.com/facebookresearch/LASER/main/data/tatoeba/v1"
TATOEBA_CODES = {"zh": "cmn", "sw": "swh", "fa": "pes", "ms": "zsm", "lv": "lvs", "no": "nob"}


@dataclass(frozen=True)
class Download:
    """One file to fetch."""

    url: str
    place: str  # in the corpus
    size: int  # for the user to see; OPUS's is rounded
    sha256: str | None = None
    unpack: bool = False  # `place` is then a folder


Downloads = Iterator[Download]


def downloads(source: str, languages: Sequence[str], web: Web) -> list[Download]:
    """Lists a source's files in these languages. One that it lacks is reported, and left out."""
    name = source.lower()
    try:
        found = list(
            _NAMED[name](languages, web) if name in _NAMED else _opus(source, languages, web)
        )
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise UserError(f"the list of {source}'s files is not as expected ({error!r})") from None
    if not found:
        raise UserError(
            f"{source} has nothing in {', '.join(languages)}; SOURCE is {', '.join(_NAMED)}, or an "
            "OPUS corpus spelt as on opus.nlpl.eu, with two languages or more"
        )
    return found


def _each(
    files: Callable[[str, Web], Downloads], name: str, languages: Sequence[str], web: Web
) -> Downloads:
    # These sources use a two-letter code where there is one. Wikipedia's longer ones are its own.
    for language in (tag if len(standard(tag)) != 2 else standard(tag) for tag in languages):
        try:
            yield from list(files(language, web))
        except NotFoundError:
            say(f"skipping {language}: {name} does not have it")


def _wikipedia(language: str, web: Web) -> Downloads:
    for file in web.json(f"{HUB}/api/{WIKIPEDIA}/tree/main/{DUMP}.{language.lower()}"):
        if re.fullmatch(r"[\w.-]+\.parquet", name := file["path"].rpartition("/")[2]):
            url = f"{HUB}/{WIKIPEDIA}/resolve/main/{quote(file['path'])}"
            place = f"mono/{language}/wikipedia-{DUMP}-{name}"
            yield Download(url, place, int(file["size"]), file.get("lfs", {}).get("oid"))


def _opus(source: str, languages: Sequence[str], web: Web) -> Downloads:
    source = source.removeprefix("opus:")
    corpus, _, version = OPUS_NAMES.get(source.lower(), source).partition("@")
    if not re.fullmatch(r"\w[\w.-]*", corpus + version):
        raise UserError(f"{source!r} is not the name of a corpus")
    corpus = OPUS_NAMES.get(corpus.lower(), corpus).partition("@")[0]
    for other in languages[1:]:
        spellings = product(_opus_spellings(languages[0]), _opus_spellings(other))
        name, found = "-".join(filter(None, [corpus, version])), {}
        for first, second in map(sorted, spellings):
            if file := _opus_file(corpus, version, first, second, web):
                place, size = f"parallel/{name}.{first}-{second}.zip", 1024 * int(file["size"] or 0)
                found[f"{first}-{second}"] = Download(file["url"], place, size)
        if not found:
            pair = "-".join(sorted([languages[0], other]))
            say(f"skipping {pair}: OPUS has no such pair in {corpus}")
            continue
        largest = max(found, key=lambda pair: found[pair].size or 0)
        if len(found) > 1:
            say(f"{corpus} has {' and '.join(found)}; taking {largest}, which is the largest")
        yield found[largest]


def _opus_spellings(tag: str) -> list[str]:
    """The ways in which OPUS's corpora spell a language."""
    plain = standard(tag)
    own = [tag] if is_language(tag, letters=3) and "-" not in tag else []
    joined = plain.replace("-", "_")
    return list(dict.fromkeys([*own, joined, joined.lower(), *OPUS_CODES.get(plain, ())]))


def _opus_file(corpus: str, version: str, first: str, second: str, web: Web) -> Any:
    """OPUS's entry for a pair's Moses files, or None. It also lists each side's own files."""
    query = {"corpus": corpus, "source": first, "target": second, "preprocessing": "moses"}
    reply = web.json(f"{OPUS}?{urlencode(query | {'version': version or 'latest'})}")
    name = f"/{first}-{second}.txt.zip".lower()
    return next((f for f in reversed(reply["corpora"]) if f["url"].lower().endswith(name)), None)


def _xnli(_: Sequence[str], web: Web) -> Downloads:
    for name in ("XNLI-1.0", "XNLI-MT-1.0"):
        url = f"{XNLI}/{name}.zip"
        yield Download(url, f"evaluation/xnli/{name}", web.size(url), unpack=True)


def _xquad(language: str, web: Web) -> Downloads:
    name = f"xquad.{language}.json"
    yield Download(f"{XQUAD}/{name}", f"evaluation/xquad/{name}", web.size(f"{XQUAD}/{name}"))


def _tatoeba(language: str, web: Web) -> Downloads:
    code = TATOEBA_CODES.get(language, language)
    if len(code) == 2 and langcodes.tag_is_valid(code):
        code = langcodes.Language.get(code, normalize=False).to_alpha3()
    for side in (code, "eng") if code != "eng" else ():
        url = f"{TATOEBA}/tatoeba.{code}-eng.{side}"
        yield Download(url, f"evaluation/tatoeba/{url.rpartition('/')[2]}", web.size(url))


def _paper(languages: Sequence[str], web: Web) -> Downloads:
    yield from _NAMED["wikipedia"](languages, web)
    for corpus, tags in PAPER_PAIRS.items():
        yield from _opus(
            corpus, ["en", *(tag for tag in tags.split() if matching(tag, languages))], web
        )
    for name in ("xnli", "xquad", "tatoeba"):
        yield from _NAMED[name](languages, web)


_NAMED: dict[str, Callable[[Sequence[str], Web], Downloads]] = {
    "paper": _paper,
    "wikipedia": partial(_each, _wikipedia, "Wikipedia"),
    "xnli": _xnli,
    "xquad": partial(_each, _xquad, "XQuAD"),
    "tatoeba": partial(_each, _tatoeba, "Tatoeba"),
}
