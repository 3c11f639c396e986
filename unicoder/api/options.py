"""The types of the commands' parameters, the flags that several share, and how lists are read."""

import re
from collections.abc import Sequence
from os import PathLike, fspath
from typing import Annotated, Literal

from pydantic import AfterValidator, Field
from typing_extensions import TypedDict  # pydantic refuses Python 3.11's own

from unicoder.errors import UserError
from unicoder.trainer.base.files import from_home
from unicoder.trainer.base.languages import named_language, standard
from unicoder.trainer.settings.run import READING_HELP, Word

StrPath = Annotated[str | PathLike[str], AfterValidator(from_home)]
Paths = StrPath | Sequence[StrPath]
Names = str | Sequence[str]  # a list, or "a,b" as on the command line
Count = Annotated[int, Field(ge=1, lt=2**31)]
Threshold = Annotated[float, Field(ge=0, le=100)]

AnyModel = Annotated[StrPath, "a run, a checkpoint, a model folder or a hub name"]
Corpus = Annotated[StrPath, "a folder, one file, or a YAML list of files"]
Encoding = Annotated[str | None, READING_HELP["encoding"]]
Sheet = Annotated[str | None, READING_HELP["sheet"]]
Separator = Annotated[str | None, READING_HELP["separator"]]
Header = Annotated[Annotated[int, Field(ge=0)] | None, READING_HELP["header"]]
Overwrite = Annotated[bool, "replace --out even if this command did not write it"]
Lang = Annotated[str | None, "the file's language"]
Columns = Annotated[Names, "the text columns, by name or number"]
TagNames = Annotated[Names, "the names of numbered tags, from 0 up"]
Exclude = Annotated[Paths, "remove the sentences of these evaluation sets"]
OnlyLangs = Annotated[Names, "keep only these languages"]
FirstSide = Annotated[StrPath, "a file of sentence pairs, or one side with a sentence a line"]
SecondSide = Annotated[StrPath | None, "the other side"]
PairLangs = Annotated[Names, "the two languages, if the file names do not give them"]
Layer = Annotated[int | None, "the layer to use; 0 is the embeddings (default: the model's)"]
Prompt = Annotated[str | None, "a prefix for each text, or the name of a model's own prompt"]
MinScore = Annotated[Threshold | None, "the lowest score to keep (default: fitted to the data)"]
Precision = Annotated[
    Literal["auto", "bf16", "fp16", "fp32"], Word, "the number format; auto is the device's fastest"
]
AlignmentMethod = Annotated[
    Literal["nearest", "softmax"],
    Word,
    "align words as mutual nearest neighbours, or by awesome-align's softmax",
]
DeepSpeedConfig = Annotated[StrPath | None, "DeepSpeed's JSON: batch size, precision, ZeRO"]


class Reading(TypedDict, total=False):
    """How to read a user's files. A command takes them as `**reading`, for `Hints`."""

    encoding: Encoding
    sheet: Sheet
    separator: Separator
    header: Header


def paths_in(paths: Paths) -> list[str]:
    """Returns strings, as a `Path` would mangle an address."""
    return [fspath(path) for path in ([paths] if isinstance(paths, str | PathLike) else paths)]


def names_in(names: Names) -> list[str]:
    parts = re.split("[,;]", names) if isinstance(names, str) else names
    return [name.strip() for name in parts if name.strip()]


def languages_in(names: Names) -> list[str]:
    """The standard tags of a list of codes or names. Codes may also be separated by spaces."""
    parts = ([name] if named_language(name) else name.split() for name in names_in(names))
    return [standard(tag) for some in parts for tag in some]


def two_languages(names: Names) -> list[str]:
    """As `languages_in`, for a flag that gives the languages of a pair, if it is given at all."""
    languages = languages_in(names)
    if languages and not len(languages) == len(set(languages)) == 2:
        raise UserError(f"--langs {','.join(languages)}: give two different languages, as en,sw")
    return languages
