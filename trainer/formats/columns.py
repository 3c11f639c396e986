"""Which columns of a table hold a corpus's text, and in which languages."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import chain, islice

from unicoder.errors import UserError
from unicoder.trainer.base.languages import (
    base_language,
    closest,
    is_language,
    is_tag,
    language_name,
    named_language,
    standard,
)
from unicoder.trainer.formats.language_check import (
    FEWEST_LINES,
    fits_better,
    is_unlikely,
    lengths_agree,
    reads_as,
    sample_of,
)
from unicoder.trainer.formats.naming import SPLITS, column_language, may_be_word, read_name
from unicoder.trainer.formats.tables import GLANCE, Record, Table, cell_text, open_table
from unicoder.trainer.formats.text import File, Zipped, bare, hints_of

TEXTS = "text", "content", "sentence"
LANGUAGES = "language", "lang"
# These are without the spaces and underscores that a header may have.
SIDES = (
    ("source", "target"), ("src", "tgt"), ("src", "trg"), ("sourcetext", "targettext"),
    ("sourcestring", "targetstring"), ("sourcesentence", "targetsentence"),
)  # fmt: skip
SIDE_LANGUAGES = (
    ("sourcelang", "targetlang"), ("sourcelanguage", "targetlanguage"), ("srclang", "tgtlang"),
)  # fmt: skip
Pair = tuple[str, str]
_NUMBERINGS = "id", "no"
_ID = re.compile(r"[^\w\s]*|[-+\d.,: ]+|(?a:[-A-Za-z.:#]*[\d_/][-\w.:/#]*)")


def yaml_for(file: File, columns: str) -> str:
    """The end of a question, which gives the lines of a corpus's list that would settle it."""
    path = own.archive if isinstance(own := bare(file), Zipped) else own
    name = str(path.absolute()).replace("'", "''")
    return (
        "give `prepare` a YAML list that says what its columns hold, as in\n"
        f"  parallel:\n    - {{file: '{name}', columns: {{{columns}}}}}"
    )


@lru_cache(1024)
def as_named(tag: str, pair: Pair | None) -> str:
    """The standard form of a tag found within a file. In one named for en and fr, `EN-US` is en."""
    if not is_tag(tag):
        return named_language(tag) or tag
    named = closest(tag, pair) if pair else None
    return named if named and base_language(named) == base_language(tag) else standard(tag)


def has_text(names: Iterable[str]) -> bool:
    """Whether one of these columns is named as a text's is."""
    return not set(names).isdisjoint(TEXTS)


def text_table(file: File) -> tuple[Table, tuple[str, ...]]:
    """Opens a table of monolingual text, and gives the names that its text column may have."""
    if chosen := dict(hints_of(file).columns):
        return _chosen_table(file, list(chosen)), tuple(chosen)
    return open_table(file, has_text), TEXTS


def paragraphs_in(record: Record, names: Iterable[str], place: str) -> list[str]:
    """The paragraphs of a record's text, without a first one that repeats its title."""
    text = next((record[name] or "" for name in names if name in record), None)
    if not isinstance(text, str):
        raise UserError(f"{place}: expected a `text` that is a string")
    paragraphs = list(filter(None, map(cell_text, text.split("\n"))))
    return paragraphs[paragraphs[:1] == [cell_text(record.get("title"))] :]


def record_language(record: Record) -> str | None:
    """The language that a record's `language` column names, if it names a well-known one."""
    value = next((record[name] for name in LANGUAGES if name in record), None)
    return _named_language(value) if isinstance(value, str) else None


def record_split(record: Record) -> str:
    """The split that a record's `split` column names. Any other record is for training."""
    return SPLITS.get(cell_text(record.get("split")).lower(), "train")


_named_language = lru_cache(1024)(named_language)


@dataclass
class PairTable:
    """A table of translations."""

    table: Table
    pair: Pair | None  # that its name gives
    fixed: dict[str, str]  # each column's language, if the user or their order has decided it
    ids: set[str]  # columns such as `id` and `no`, where they are not Indonesian and Norwegian

    def __post_init__(self) -> None:
        self._by_name = cache(self._named_columns)

    def __iter__(self) -> Iterator[tuple[int, dict[str, str]]]:
        return self.texts()

    def texts(self, split: str | None = None) -> Iterator[tuple[int, dict[str, str]]]:
        """Yields each record's number, and its texts by language; of one `split`, if given."""
        for number, record in self.table:
            if split and record_split(record) != split:
                continue
            inner = cells_of(record)
            columns = self.columns(record)
            texts = {tag: inner.get(name) for name, tag in columns.items()}
            if any(isinstance(text, list | dict) for text in texts.values()):
                raise UserError(f"{self.table.place(number)}: a translation must be a string")
            if columns and all(inner.get(name) == name for name in columns):
                raise UserError(
                    f"{self.table.place(number)}: the columns named for languages hold those "
                    "names; call the columns of text `source` and `target`"
                )
            yield number, {tag: cell_text(text) for tag, text in texts.items()}

    def columns(self, record: Record) -> dict[str, str]:
        """The language of each of a record's texts, by its column or its key in `translation`."""
        if _is_nested(record):
            return _translation_keys(tuple(record["translation"]), self.pair)
        return self.fixed or self._by_name(tuple(record)) or _by_side(record, self.pair)

    def _named_columns(self, names: tuple[str, ...]) -> dict[str, str]:
        file = self.table.file
        found = _language_columns([name for name in names if name not in self.ids], self.pair)
        tags = list(found.values())
        if twice := [name for name, tag in found.items() if tags.count(tag) > 1]:
            example = ", ".join(f"{name}: {tag}" for name, tag in found.items() if name != twice[1])
            raise UserError(
                f"{file}: the columns {twice[0]} and {twice[1]} are in the same language; "
                f"rename one, or {yaml_for(file, example)}"
            )
        if found and self.pair and not set(self.pair) <= set(tags):
            example = ", ".join(f"{name}: {tag}" for name, tag in found.items())
            raise UserError(
                f"{file} is named for {'-'.join(self.pair)}, and its header for "
                f"{', '.join(tags)}; rename the file, or {yaml_for(file, example)}"
            )
        return found


def pair_table(file: File) -> PairTable:
    """Opens a table of translations. Its header outranks the order of the languages in its name."""
    pair = read_name(file).pair
    if chosen := dict(hints_of(file).columns):
        return PairTable(_chosen_table(file, list(chosen)), None, chosen, set())

    def is_sure(names: list[str]) -> bool:
        tags = {
            tag for n, tag in _language_columns(names, pair).items() if pair or not may_be_word(n)
        }
        has_both = set(pair) <= tags if pair else len(tags) > 1
        return has_both or (len(names) > 2 and _has_sides(names))  # two may be a glossary's row

    def is_header(names: list[str]) -> bool:
        named = _language_columns(names, pair)
        if pair and not set(named.values()) & set(pair) and any(map(may_be_word, named)):
            named = {}  # a glossary's `is` and `est` are not Icelandic and Estonian
        return bool(named) or _has_sides(names)

    table = open_table(file, is_header, 2 if pair else 0, is_sure=is_sure)
    head = [record for _, record in islice(table, GLANCE)]
    cells = {
        name: [text for record in head if (text := cell_text(record.get(name)))]
        for name in dict.fromkeys(chain(*head))
        if not table.has_header or _column_language(name, pair)
    }
    if pair and head and not table.has_header:
        return PairTable(table, pair, _by_order(file, cells, pair), set())
    return PairTable(table, pair, {}, _false_languages(table, cells, pair))


def _has_sides(names: list[str]) -> bool:
    return bool(_by_side(dict.fromkeys(names, ""), ("a", "b")))


def _chosen_table(file: File, names: list[str]) -> Table:
    """Opens a table by the columns that the user has named; or numbered, if it has no header."""
    if all(name.isdecimal() for name in names):
        return open_table(file, lambda _: False, max(map(int, names)))
    return open_table(file, lambda found: set(names) <= set(found), is_told=True)


def cells_of(record: Record) -> Record:
    """What may be a record's texts: the Hugging Face hub nests them under `translation`."""
    return record["translation"] if _is_nested(record) else record


def _is_nested(record: Record) -> bool:
    return isinstance(record.get("translation"), dict)


@lru_cache(1024)
def _translation_keys(keys: tuple[str, ...], pair: Pair | None) -> dict[str, str]:
    """Each key's language. Beside two registered ones, a key such as `note` is not a user's tag."""
    tags = {key: as_named(key, pair) for key in keys}
    registered = {key: tag for key, tag in tags.items() if is_language(tag, letters=3)}
    return registered if len(registered) >= 2 else tags


def _language_columns(names: list[str], pair: Pair | None) -> dict[str, str]:
    """The language of each column that is named for one, if two or more languages are."""
    found = {name: tag for name in names if (tag := _column_language(name, pair))}
    # Beside a column `pt`, one called `pt-BR` is another language, whatever the file's name.
    found = {
        name: tag if as_named(tag, pair) in found.values() else as_named(tag, pair)
        for name, tag in found.items()
    }
    return found if len(set(found.values())) >= 2 else {}


@lru_cache(1024)
def _column_language(name: str, pair: Pair | None) -> str | None:
    """The languages in the file's name need not be well known."""
    is_own = pair and is_tag(name) and standard(name) in pair
    return standard(name) if is_own else column_language(name)


def _false_languages(table: Table, cells: dict[str, list[str]], pair: Pair | None) -> set[str]:
    """The columns such as `id` and `no` whose `cells` are not in the language of that code."""
    plain = [name for name in cells if not may_be_word(name) or standard(name) in (pair or ())]
    false = set()
    for name in (name for name in cells if name not in plain):
        own, tag, sample = cells[name], standard(name), sample_of(cells[name])
        # Of only two columns, `ml` in Latin letters is text that gets a warning.
        is_belied = (name in _NUMBERINGS or len(table.headings) > 2) and is_unlikely(sample, tag)
        if not own or _are_ids(own) or 2 * len(set(own)) <= len(own) or is_belied:
            false.add(name)
        elif not reads_as(sample, tag):
            # Ids stand first, and have numbers where the texts beside them have none.
            is_first = len(name) == 2 and name == next(iter(table.headings))
            is_numbered = _is_numbered(own) and not all(_is_numbered(cells[n]) for n in plain)
            if len(plain) > 1 and (is_first or is_numbered):
                false.add(name)
            elif len(plain) == 1 and is_first and _is_numbered(own):
                columns = f"{name}: {tag}, {plain[0]}: {column_language(plain[0])}"
                raise UserError(
                    f"{table.file}: the column {name} may hold ids or {language_name(tag)}; if it "
                    f"is ids, remove it, and otherwise {yaml_for(table.file, columns)}"
                )
    return false


def _is_numbered(cells: list[str]) -> bool:
    return sum(any(map(str.isdigit, cell)) for cell in cells) > len(cells) / 2


def _are_ids(cells: list[str]) -> bool:
    """Whether nearly all the cells are numbers, keys such as `menu_open`, or addresses."""
    return sum(bool(_ID.fullmatch(cell)) for cell in cells) >= 0.9 * len(cells)


def _by_order(file: File, cells: dict[str, list[str]], pair: Pair) -> dict[str, str]:
    """In a table with no header, the first two columns of text are in the name's two languages."""
    texts = [name for name, own in cells.items() if any(map(str.isalpha, "".join(own)))]
    if len(texts) > 2:
        texts = [name for name in texts if not _are_ids(cells[name]) and not _is_code(cells[name])]
    if len(texts) < 2:
        raise UserError(
            f"{file} is named for {'-'.join(pair)}, and does not have two columns of text; mend "
            f"it, or {yaml_for(file, f'1: {pair[0]}, 2: {pair[1]}')}"
        )
    samples = [sample_of(cells[name]) for name in texts[:3]]
    rivals = samples[:2], samples[1::-1]  # the first two; and those swapped, which is warned of
    if texts[2:] and all(fits_better(samples[1:], rival, pair) for rival in rivals):
        raise UserError(
            f"{file} has no header, and {'-'.join(pair)} may be its columns {texts[0]} and "
            f"{texts[1]}, or {texts[1]} and {texts[2]}; add a header, or "
            + yaml_for(file, f"{texts[1]}: {pair[0]}, {texts[2]}: {pair[1]}")
        )
    for later in texts[2:]:
        if _translates(cells[later], cells[texts[1]], pair[1]):
            raise UserError(
                f"{file} has no header that names its languages, and {pair[1]} may be its column "
                f"{texts[1]} or {later}; add a header such as {pair[0]},{pair[1]}, or "
                + yaml_for(file, f"{texts[0]}: {pair[0]}, {later}: {pair[1]}")
            )
    return dict(zip(texts, pair, strict=False))


def _translates(cells: list[str], others: list[str], tag: str) -> bool:
    """Whether cells may be in the language `tag`, and are long where the `others` are."""
    if len(cells) != len(others) or is_unlikely(sample_of(cells), tag):
        return False
    return lengths_agree(cells, others) and len(cells) >= FEWEST_LINES


def _is_code(cells: list[str]) -> bool:
    """Whether a column only repeats a language's code."""
    return len(set(cells)) == 1 and cells[0].islower() and is_language(cells[0], letters=3)


def _by_side(record: Record, pair: Pair | None) -> dict[str, str]:
    """The languages of `source` and `target`: by columns of their own, or by the file's name."""
    names = {name.replace("_", ""): name for name in record}
    sides = next((sides for sides in SIDES if set(sides) <= names.keys()), ())
    named = next((each for each in SIDE_LANGUAGES if set(each) <= names.keys()), ())
    tags = [as_named(cell_text(record[names[name]]), pair) for name in named] or pair or ()
    return {names[side]: tag for side, tag in zip(sides, tags, strict=False)}
