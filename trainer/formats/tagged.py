"""Reading tagged words: CoNLL's columns, CoNLL-U, and records with a list of each."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from unicoder.errors import UserError
from unicoder.trainer.formats import tag_schemes
from unicoder.trainer.formats.items import Item
from unicoder.trainer.formats.json_records import is_json_array, is_json_lines
from unicoder.trainer.formats.layout import column_name
from unicoder.trainer.formats.tables import cell_text, open_table
from unicoder.trainer.formats.text import File, is_parquet, opening, raw_lines

SUFFIXES = ".conll", ".conllu", ".iob", ".iob1", ".iob2", ".bio", ".bioes", ".ner"
WORDS, TAGS = ("tokens", "words"), ("ner_tags", "tags", "labels", "ner", "upos", "pos_tags")
CONLLU_COLUMNS, UPOS = 10, 3
Line = tuple[int, list[str]]  # its number and its cells
_METADATA = re.compile(r"# [^=]+ =( |$)")  # as in `# text = …`, which may hold tabs
_QUOTED = re.compile(r'".+"')
_NO_WORD = re.compile(r"\d+[-.]\d+")  # CoNLL-U's multi-word tokens and empty nodes


class Word(NamedTuple):
    line: int
    text: str
    tag: str


def tagged_items(file: File, chosen: Sequence[str]) -> tuple[list[Item], str]:
    """Returns the sentences, with any entities in IOB2, and says how the file was read."""
    start = opening(file)
    are_records = is_parquet(file) or is_json_lines(start) or is_json_array(start)
    sentences, form = (_records if are_records else _columns)(file, chosen)
    tags = [[word.tag for word in words] for words in sentences]
    odd = [
        word for words in sentences for word in words if not tag_schemes.marks_entities([word.tag])
    ]
    if 2 * len(odd) < sum(map(len, tags)):
        if odd:
            raise UserError(
                f"{file}, line {odd[0].line}: the tag {odd[0].tag!r} is neither O nor like B-PER; "
                "correct it"
            )
        scheme = tag_schemes.scheme_of(tags)
        for words, own in zip(sentences, tags, strict=True):
            if first := next(tag_schemes.faults(own, scheme), None):
                at, fault = first
                raise UserError(f"{file}, line {words[at].line}: in {scheme}, {fault}")
        tags, form = list(map(tag_schemes.as_iob2, tags)), f"{form}, {scheme}"
    items, groups = [], dict[str, str]()
    for row, (words, own) in enumerate(zip(sentences, tags, strict=True), 1):
        text = "\t".join(word.text for word in words)
        items.append(
            Item(text, "", " ".join(own), str(row), row, groups.setdefault(text, str(row)))
        )
    return items, form


def _word(file: File, line: int, text: object, tag: object) -> Word:
    if not isinstance(tag, str) or not re.fullmatch(r"\S+", tag := tag.strip()) or tag == "_":
        raise UserError(
            f"{file}, line {line}: {text!r} has the tag {tag!r}; use a name like B-PER or NOUN"
        )
    if re.fullmatch(r"o|[biesluBIESLU]-\S+", tag):
        tag = tag.upper() if tag.islower() else tag
    return Word(line, cell_text(text) or "_", tag)


def _records(file: File, chosen: Sequence[str]) -> tuple[list[list[Word]], str]:
    table, sentences, form = open_table(file, bool), [], ""
    wanted = [[column_name(name)] for name in chosen] if len(chosen) == 2 else (WORDS, TAGS)
    for number, record in table:
        names = [next((name for name in some if name in record), "") for some in wanted]
        words, tags = (record.get(name) for name in names)
        if not (isinstance(words, list) and isinstance(tags, list)):
            raise UserError(
                f"{table.place(number)}: expected `tokens` and `tags`, two lists; "
                "name yours with --columns WORDS,TAGS"
            )
        if len(words) != len(tags):
            raise UserError(
                f"{table.place(number)}: {len(words)} words and {len(tags)} tags; give each a tag"
            )
        if words:
            sentences.append([_word(file, number, *pair) for pair in zip(words, tags, strict=True)])
        form = f"{table.form}: words in {names[0]}, tags in {names[1]}"
    return sentences, form


def _columns(file: File, chosen: Sequence[str]) -> tuple[list[list[Word]], str]:
    blocks = _blocks(file)
    rows = [cells for block in blocks for _, cells in block]
    if not rows:
        return [], "empty"
    width = max(2, Counter(map(len, rows)).most_common(1)[0][0])
    for line, cells in (row for block in blocks for row in block):
        if len(cells) != width:
            raise UserError(
                f"{file}, line {line}: {len(cells)} column(s), where a word and its tag need "
                f"{width}; part them by tabs or spaces, and sentences by blank lines"
            )
    is_numbered = width > 2 and all(re.fullmatch(r"\d+([-.]\d+)?", cells[0]) for cells in rows)
    word, tag = int(is_numbered), UPOS if is_numbered and width == CONLLU_COLUMNS else width - 1
    for column in range(word + 1, width) if tag == width - 1 else ():  # the last with entities
        if 2 * sum(tag_schemes.marks_entities([cells[column]]) for cells in rows) > len(rows):
            tag = column
    if chosen:
        if len(chosen) != 2 or not all(n.isdecimal() and 1 <= int(n) <= width for n in chosen):
            raise UserError(
                f"--columns: number the words' and the tags' column of {file}, from 1 to {width}"
            )
        word, tag = (int(number) - 1 for number in chosen)
    elif len({cells[tag] for cells in rows}) > 2 * len({cells[word] for cells in rows}):
        raise UserError(
            f"{file}: column {word + 1} has far fewer values than column {tag + 1}, so it may hold "
            "the tags; number the words' column and then the tags', "
            f"as in --columns {tag + 1},{word + 1}"
        )
    sentences = [
        [
            _word(file, line, cells[word], cells[tag])
            for line, cells in block
            if not (is_numbered and _NO_WORD.fullmatch(cells[0]))
        ]
        for block in blocks
    ]
    return list(filter(None, sentences)), f"words in column {word + 1}, tags in column {tag + 1}"


def _blocks(file: File) -> list[list[Line]]:
    """Returns each sentence's lines, without comments, a header and marks of documents."""
    lines = [
        (number, line.strip(" \t").split("\t") if "\t" in line.strip() else line.split())
        for number, line in enumerate(raw_lines(file), 1)
    ]
    if all(_QUOTED.fullmatch(cell) for _, cells in lines for cell in cells):  # by a spreadsheet
        lines = [(at, [cell[1:-1].replace('""', '"') for cell in cells]) for at, cells in lines]
    usual = {(len(cells), cells[-1]) for _, cells in lines if cells and cells[0][0] != "#"}
    widths = {width for width, _ in usual}

    def is_comment(cells: list[str]) -> bool:
        """A word may start with # too, but then its line is like the others."""
        has_tag = cells[-1].isupper() or tag_schemes.marks_entities(cells[-1:])
        is_word = (len(cells), cells[-1]) in usual or (len(cells) in widths and has_tag)
        return cells[0][0] == "#" and (bool(_METADATA.match(" ".join(cells))) or not is_word)

    blocks: list[list[Line]] = [[]]
    for number, cells in lines:
        if not cells or cells[0] == "-DOCSTART-":
            blocks.append([])
        elif blocks[-1] or not (is_comment(cells) or (number == 1 and _is_header(cells))):
            blocks[-1].append((number, cells))
    return list(filter(None, blocks))


def _is_header(cells: list[str]) -> bool:
    names = {name for cell in cells for name in (column_name(cell), f"{column_name(cell)}s")}
    return not (names.isdisjoint(WORDS) or names.isdisjoint(TAGS))
