"""Files with a word on each line, in CoNLL's columns or CoNLL-U, as records."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise

from unicoder.errors import UserError
from unicoder.trainer.formats.layout import HEADER_WITHIN, column_name
from unicoder.trainer.formats.tables import Record
from unicoder.trainer.formats.tag_schemes import as_bioes, marks_entities
from unicoder.trainer.formats.text import MAX_COLUMNS, File, ambiguous, hints_of, raw_lines

WORDS = "tokens", "words", "token", "word", "form"
TAGS = "ner_tags", "tags", "labels", "ner", "ner_tag", "tag", "label"
POS = "upos", "pos_tags", "pos"  # which are the tags if there are no others
CONLLU_COLUMNS, UPOS = 10, 3
Line = tuple[int, list[str]]  # its number and its cells, of which a blank line has none
_METADATA = re.compile(r"# [^=]+ =( |$)")  # as in `# text = …`, which may hold tabs
_QUOTED = re.compile(r'".+"')
_NUMBER = re.compile(r"\d+([-.]\d+)?")  # with a sign, CoNLL-U's multi-word token or empty node
_CHUNK = re.compile(r"O|[BIES]-(NP|VP|PP|ADJP|ADVP|SBAR|PRT|CONJP|INTJ|LST|UCP|NC|VC|PC)")


def is_header(names: Sequence[str]) -> bool:
    spelt = set(map(column_name, names))
    return bool(spelt & set(WORDS) and spelt & {*TAGS, *POS})


def conll_lines(file: File) -> list[Line]:
    """Returns a file's lines as cells, without its comments."""
    texts = list(raw_lines(file))
    words = (text.split() for text in texts if not text.startswith(("#", "-DOCSTART-")))
    outside = {len(cells) for cells in words if "O" in cells[1:]}
    lines = [(number, _cells(text, outside)) for number, text in enumerate(texts, 1)]
    if wide := next((number for number, cells in lines if len(cells) > MAX_COLUMNS), None):
        raise UserError(f"{file}, line {wide}: over {MAX_COLUMNS:,} columns; remove some")
    all_quoted = all(_QUOTED.fullmatch(cell) for _, cells in lines for cell in cells)
    usual = {(len(cells), cells[-1]) for _, cells in lines if cells and cells[0][:1] != "#"}
    widths = {width for width, _ in usual}

    def is_comment(cells: list[str]) -> bool:
        """A word may start with # too, but then its line is like the others."""
        has_tag = cells[-1].isupper() or marks_entities(cells[-1:])
        is_word = (len(cells), cells[-1]) in usual or (len(cells) in widths and has_tag)
        return cells[0][:1] == "#" and (bool(_METADATA.match(" ".join(cells))) or not is_word)

    def unquoted(cell: str) -> str:
        """A spreadsheet may quote every cell, and pandas quotes those that hold a quote."""
        is_quoted = all_quoted or (_QUOTED.fullmatch(cell) and '""' in cell[1:-1])
        return cell[1:-1].replace('""', '"') if is_quoted else cell

    kept: list[Line] = []
    for number, cells in lines:
        is_inside = kept and kept[-1][1] and (kept[1:] or not is_header(kept[0][1]))
        if not cells or is_inside or not is_comment(cells):
            kept.append((number, list(map(unquoted, cells))))
    return kept


def _cells(line: str, widths: Collection[int]) -> list[str]:
    """Splits a line. `widths` are the numbers of cells in the lines that have the tag O."""
    if line.startswith("-DOCSTART-"):
        return []
    if "\t" in line.strip():
        return [cell.strip(" ") for cell in line.rstrip(" \t").split("\t")]
    # An entity's type may hold spaces, as in Label Studio's `Oslo -X- _ B-Place name`.
    spaced = re.fullmatch(r"\s*(\S+(?: -X- _)?) ([BI]-\S+(?: [^\W\d_]{2,})+)\s*", line)
    cells = line.split()
    return [*spaced[1].split(), spaced[2]] if spaced and len(cells) not in widths else cells


def word_records(file: File, lines: list[Line], chosen: Sequence[str]) -> list[tuple[int, Record]]:
    """Names the cells of each line, by the header or else by their places."""
    by_number = all(map(str.isdecimal, chosen))
    if (header := hints_of(file).header) is None:
        header = _header_line(lines, is_named=not by_number)
    names = [column_name(cell) for number, cells in lines if number == header for cell in cells]
    lines = [(number, cells) for number, cells in lines if number > header]
    if not (rows := [cells for _, cells in lines if cells]):
        return []
    width = max(2, Counter(map(len, rows)).most_common(1)[0][0])
    for number, cells in lines:
        if cells and len(cells) != width:
            raise UserError(
                f"{file}, line {number}: {len(cells)} column(s), where a word and its tag need "
                f"{width}; part them by tabs or spaces, and sentences by blank lines"
            )
    if not by_number or (is_header(names) and not chosen):
        names = _fitted(file, names, rows)
    else:
        names = _roles(file, lines, list(zip(*rows, strict=True)), chosen)
    is_conllu = width == CONLLU_COLUMNS
    return [
        (number, dict(zip(names, cells, strict=False)))
        for number, cells in lines
        if not (is_conllu and cells and _NUMBER.fullmatch(cells[0]) and not cells[0].isdecimal())
    ]


def _fitted(file: File, names: list[str], rows: list[list[str]]) -> list[str]:
    """Returns a header with a name for each column, unless it is unclear which belongs to which."""
    width = len(rows[0])
    if len(names) < width and all(cells[0].isdecimal() for cells in rows):
        names = ["", *names]  # R gives its row numbers no heading
    repeated = [name for name in (*WORDS, *TAGS, *POS) if names.count(name) > 1]
    if repeated or len(names) < width or {*WORDS, *TAGS}.intersection(names[width:]):
        raise UserError(
            f"{file}: its header does not name each of its {width} columns once; correct it, "
            "or number the words' and the tags' column, as in --columns 1,2"
        )
    return names


def _header_line(lines: list[Line], is_named: bool) -> int:
    """Returns the header's line, or 0. Only titles, which have another width, may be above it."""
    rows = [line for line in lines[:HEADER_WITHIN] if line[1]]
    for at, (number, cells) in enumerate(rows):
        if is_header(cells) and all(len(above) != len(cells) for _, above in rows[:at]):
            return number
    return rows[0][0] if rows and is_named else 0


def _roles(
    file: File, lines: list[Line], columns: list[tuple[str, ...]], chosen: Sequence[str]
) -> list[str]:
    """Names the columns `word`, `tag` and `sentence_id`. Words follow any columns of numbers."""
    width = len(columns)
    word = next((n for n in range(width - 2) if _has_words(columns[n])), width - 2)
    names = [""] * width
    for at in range(word):
        # The number of a sentence repeats within it, and that of a word does not.
        if any(a and b and a[at] == b[at] for (_, a), (_, b) in pairwise(lines)):
            names[at] = "sentence_id"
    if chosen:
        if len(chosen) != 2 or not all(1 <= int(number) <= width for number in chosen):
            raise UserError(
                f"--columns: number the words' and the tags' column of {file}, from 1 to {width}"
            )
        word, tag = (int(number) - 1 for number in chosen)
    else:
        readings = list(_readings(columns, word))
        if readings[1:]:
            shown = {
                f"--columns {w + 1},{t + 1}": [columns[w][0], columns[t][0]] for w, t in readings
            }
            raise ambiguous(file, shown)
        ((word, tag),) = readings
    names[word], names[tag] = "word", "tag"
    return names


def _has_words(column: Sequence[str]) -> bool:
    return not all(map(_NUMBER.fullmatch, filter(None, column)))


def _readings(columns: list[tuple[str, ...]], word: int) -> Iterator[tuple[int, int]]:
    """Yields each pair of columns that may be the words and their tags."""
    later = [n for n in range(word + 1, len(columns)) if not set(columns[n]) <= {"_", "-", "-X-"}]
    marking = [n for n in later if 2 * sum(map(bool, map(as_bioes, columns[n]))) > len(columns[n])]
    chunks = {
        n
        for n in marking[:-1]
        if set(columns[n]) != {"O"} and all(map(_CHUNK.fullmatch, columns[n]))
    }
    if word and len(columns) == CONLLU_COLUMNS:
        later, marking = [UPOS], []
    vocabulary = set(columns[word])
    may_be_tags = marks_entities(vocabulary) and not marking
    for tag in [n for n in marking if n not in chunks] or later or [len(columns) - 1]:
        yield word, tag
        if may_be_tags or len(set(columns[tag])) > 2 * len(vocabulary):
            yield tag, word
