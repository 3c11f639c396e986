"""Which columns of a table hold a corpus's text, and in which languages."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import islice

from unicoder.errors import UserError
from unicoder.trainer.base.languages import (
    base_language,
    closest,
    is_language,
    is_tag,
    named_language,
    standard,
)
from unicoder.trainer.formats.language_check import (
    FEWEST_LINES,
    is_unlikely,
    lengths_agree,
    reads_as,
    sample_of,
)
from unicoder.trainer.formats.naming import NEVER, SPLITS, column_language, may_be_word, read_name
from unicoder.trainer.formats.tables import FIRST_ROWS, Record, Table, cell_text, open_table
from unicoder.trainer.formats.text import File, ambiguous, as_input, hints_of
from unicoder.trainer.formats.xml_units import UnitReader

TEXTS, LANGUAGES = ("text", "content", "sentence"), ("language", "lang")
PAIR_FORMS = {"tmx": "TMX", "xliff": "XLIFF", "pairs": ""}  # whose records hold translations
# These are without the spaces and underscores that a header may have.
_SIDES = (
    ("source", "target"), ("src", "tgt"), ("src", "trg"), ("sourcetext", "targettext"),
    ("sourcestring", "targetstring"), ("sourcesentence", "targetsentence"),
)  # fmt: skip
SIDE_LANGUAGES = (
    ("sourcelang", "targetlang"), ("sourcelanguage", "targetlanguage"), ("srclang", "tgtlang"),
)  # fmt: skip
_ID = re.compile(r"[^\w\s]*|[-+\d.,: ]+|(?a:[-A-Za-z.:#]*[\d_/][-\w.:/#]*)")
_named_language = lru_cache(1024)(named_language)


def choosing(file: File, columns: dict[str, str]) -> str:
    """Returns the end of a message, which says how to give these columns these languages."""
    name = str(as_input(file).path.absolute()).replace("'", "''")
    listed = ", ".join(f"{column}: {tag}" for column, tag in columns.items())
    return (
        f"give `score` or `align` --columns {','.join(columns)}, or any command a YAML list, as in"
        f"\n  parallel:\n    - {{file: '{name}', columns: {{{listed}}}}}"
    )


def text_table(file: File) -> tuple[Table, Sequence[str]]:
    """Opens a table of monolingual text, and returns the names that its text column may have."""
    chosen = list(dict(hints_of(file).columns))
    return open_table(file, lambda names: bool(set(names) & set(TEXTS)), 0, chosen), chosen or TEXTS


def record_language(record: Record, usual: str | None = None) -> str | None:
    """Returns the well-known language that a `language` column names, or `usual` for a blank."""
    value = cell_text(next((record[name] for name in LANGUAGES if name in record), None))
    return _named_language(value) if value else usual


def record_split(record: Record) -> str:
    """Returns the split that a record's `split` column names. Any other is for training."""
    return SPLITS.get(cell_text(record.get("split")).lower(), "train")


def cells_of(record: Record) -> Record:
    """Returns what may be a record's texts: the Hugging Face hub nests them under `translation`."""
    return nested if isinstance(nested := record.get("translation"), dict) else record


def flattened(record: Record) -> Record:
    """Returns a record with what it has under `translation` as columns of their own."""
    nested = cells_of(record)
    return {name: value for name, value in record.items() if value is not nested} | nested


def are_ids(cells: Sequence[str]) -> bool:
    """Whether nearly all the cells are empty, numbers, keys such as `menu_open`, or addresses."""
    cells = list(filter(None, cells))
    return sum(bool(_ID.fullmatch(cell)) for cell in cells) >= 0.9 * len(cells)


class PairTable:
    """A table of translations. Its header outranks the order of the languages in its name."""

    def __init__(self, file: File, form: str = "pairs") -> None:
        self._fixed = dict(hints_of(file).columns) if form == "pairs" else {}
        self.pair = () if self._fixed else read_name(file).pair or hints_of(file).pair
        self._ids = set[str]()
        self._by_names, self._as_named = cache(self._named_columns), cache(self._standard)
        if form != "pairs":
            self.table = Table(file, PAIR_FORMS[form], lambda: UnitReader(file))
            return
        self.table = open_table(file, self._is_header, len(self.pair), list(self._fixed))
        head = [cells_of(record) for _, record in islice(self.table.filled(), FIRST_ROWS)]
        names = dict.fromkeys(name for record in head for name in record)
        cells = {name: [cell_text(record.get(name)) for record in head] for name in names}
        if self._fixed or not head:
            return
        self._ids = {name for name in cells if self._is_false_language(name, cells)}
        named = self._language_columns(list(cells))
        if named and all(set(cells[name]) == {name} for name in named):
            problem = "the columns named for languages hold those names"
            raise UserError(f"{file}: {problem}; call the columns of text `source` and `target`")
        has_no_names = not self.table.has_header or hints_of(file).header
        if self.pair and has_no_names and not self._is_header(list(cells)):
            self._fixed = self._by_order(cells)

    def __iter__(self) -> Iterator[dict[str, str]]:
        return (self.texts(number, record) for number, record in self.table.filled())

    def texts(
        self, number: int, record: Record, clean: Callable[[object], str] = cell_text
    ) -> dict[str, str]:
        """Returns a record's texts by language."""
        cells, texts = cells_of(record), dict[str, str]()
        for name, tag in self.columns(record).items():
            if isinstance(cells.get(name), (list, dict, bytes)):
                raise UserError(f"{self.table.place(number)}: a translation must be a string")
            texts.setdefault(tag, clean(cells.get(name)))
        return texts

    def columns(self, record: Record) -> dict[str, str]:
        """Returns the language of each of a record's texts, by its column or its nested key."""
        cells = cells_of(record)
        named = self._fixed or self._by_names(tuple(cells), cells is not record)
        return named or self._by_side(record)

    def _standard(self, tag: str) -> str:
        """Returns a tag's standard form. In a file that is named for en and fr, `EN-US` is en."""
        if not is_tag(tag):
            return named_language(tag) or tag
        named = closest(tag, self.pair)
        return named if named and base_language(named) == base_language(tag) else standard(tag)

    def _is_header(self, names: list[str]) -> bool:
        named = self._language_columns(names)
        if self.pair and not set(named.values()) & set(self.pair) and any(map(may_be_word, named)):
            named = {}  # a glossary's `is` and `est` are not Icelandic and Estonian
        return bool(named or first_of(_SIDES, names))

    def _language_columns(self, names: Sequence[str]) -> dict[str, str]:
        """Returns the language of each column that is named for one, if two or more are."""
        own = {name: standard(name) for name in names if is_tag(name) and self.pair}
        tags = {n: own[n] if own.get(n) in self.pair else column_language(n) for n in names}
        # Beside a column `pt`, one called `pt-BR` is another language, whatever the file's name.
        found = {
            name: tag if self._as_named(tag) in tags.values() else self._as_named(tag)
            for name, tag in tags.items()
            if tag
        }
        return found if len(set(found.values())) >= 2 else {}

    def _named_columns(self, names: tuple[str, ...], are_nested: bool) -> dict[str, str]:
        file, kept = self.table.file, [name for name in names if name not in self._ids]
        if are_nested:  # beside two registered languages, a key such as `date` is no user's tag
            tags = {key: self._as_named(key) for key in kept}
            registered = {
                key: tag
                for key, tag in tags.items()
                if is_language(tag, letters=3) and key not in NEVER
            }
            return registered if len(registered) >= 2 else tags
        found = self._language_columns(kept)
        distinct = {name: tag for tag, name in {tag: name for name, tag in found.items()}.items()}
        if distinct != found:
            problem = f"two of the columns {', '.join(found)} are in the same language"
            raise UserError(f"{file}: {problem}; rename one, or {choosing(file, distinct)}")
        if found and not set(self.pair) <= set(found.values()):
            raise UserError(
                f"{file} is named for {'-'.join(self.pair)}, and its header for "
                f"{', '.join(found.values())}; rename the file, or {choosing(file, found)}"
            )
        return found

    def _is_false_language(self, name: str, cells: dict[str, list[str]]) -> bool:
        """Whether a column such as `id` or `no` is not in the language that has that code."""
        if not (may_be_word(name) and column_language(name)) or standard(name) in self.pair:
            return False
        own, sample = list(filter(None, cells[name])), sample_of(cells[name])
        if are_ids(own) or 2 * len(set(own)) <= len(own):
            return True
        columns = self._language_columns(list(cells))
        is_key = name in ("id", "no")
        is_first_key = is_key and name == next(iter(cells)) and not reads_as(sample, name)
        if not (is_first_key or (len(cells) > 2 and is_unlikely(sample, standard(name)))):
            return False
        if is_key and len(columns) != 2:
            return True
        problem = f"the column {name} may hold ids or text in that language; if not text, remove it"
        chosen = columns if len(columns) == 2 else {k: v for k, v in columns.items() if k != name}
        raise UserError(f"{self.table.file}: {problem}, or {choosing(self.table.file, chosen)}")

    def _by_order(self, cells: dict[str, list[str]]) -> dict[str, str]:
        """With no header, the first two columns of text are in the name's two languages."""
        file = self.table.file
        texts = [name for name, own in cells.items() if not (any(own) and are_ids(own))]
        if len(cells) > 2:
            texts = [name for name in texts if not _is_constant(cells[name])]
        elif not texts:  # numbers on both sides are a pair too
            texts = list(cells)
        if len(texts) < 2:
            remedy = choosing(file, dict(zip("12", self.pair, strict=True)))
            raise UserError(f"{file} does not have two columns of text; mend it, or {remedy}")
        first, second, *others = texts
        for later in others:
            if len(cells[later]) < FEWEST_LINES or lengths_agree(cells[later], cells[second]):
                choices = (first, second), (first, later), (second, later)
                shown = {f"--columns {a},{b}": [cells[a][0], cells[b][0]] for a, b in choices}
                remedy = choosing(file, dict(zip(choices[2], self.pair, strict=True)))
                raise UserError(f"{ambiguous(file, shown)}\nAdd a header, or {remedy}")
        return dict(zip(texts, self.pair, strict=False))

    def _by_side(self, record: Record) -> dict[str, str]:
        """Returns the languages of `source` and `target`: by their own columns, or by the name."""
        names = list(record)
        tags = [self._as_named(cell_text(record[n])) for n in first_of(SIDE_LANGUAGES, names)]
        return dict(zip(first_of(_SIDES, names), tags or self.pair, strict=False))


def first_of(choices: Sequence[tuple[str, str]], names: Sequence[str]) -> list[str]:
    """Returns the columns for the first of the `choices` that has both among the `names`."""
    bare = {name.replace("_", ""): name for name in names}
    return next(([bare[a], bare[b]] for a, b in choices if a in bare and b in bare), [])


def _is_constant(cells: list[str]) -> bool:
    """Whether a column only repeats one value, such as a licence or a language's code."""
    is_code = not cells[0] or is_language(cells[0], letters=3)
    return len(set(cells)) == 1 and (len(cells) > 1 or is_code)
