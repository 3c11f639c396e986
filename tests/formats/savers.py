"""Saving a header and rows in each format that is read."""

import csv
import io
import json
from xml.sax.saxutils import escape

from tests.corpora import parquet, workbook


def delimited(separator):
    def save(header, rows):
        text = io.StringIO()
        writer = csv.writer(text, delimiter=separator, lineterminator="\n")
        writer.writerows([header, *rows] if header else rows)
        return text.getvalue()

    return save


def objects(header, rows):
    return [dict(zip(header, row, strict=True)) for row in rows]


def by_column(header, rows):
    """As pandas writes a table by default."""
    columns = (dict(enumerate(row[at] for row in rows)) for at in range(len(header)))
    return json.dumps(dict(zip(header, columns, strict=True)))


def tmx(header, rows):
    units = (
        "".join(f'<tuv xml:lang="{tag}"><seg>{escape(text)}</seg></tuv>' for tag, text in r.items())
        for r in objects(header, rows)
    )
    return f"<tmx><body>{''.join(f'<tu>{unit}</tu>' for unit in units)}</body></tmx>"


def xliff(header, rows):
    units = (f"<source>{escape(a)}</source><target>{escape(b)}</target>" for a, b in rows)
    body = "".join(f"<trans-unit>{unit}</trans-unit>" for unit in units)
    languages = f'source-language="{header[0]}" target-language="{header[1]}"'
    return f"<xliff><file {languages}>{body}</file></xliff>"


GRIDS = [
    *((".csv", delimited(separator)) for separator in ",;|\t"),
    (".tsv", delimited("\t")),
    (".xlsx", lambda header, rows: workbook(Sheet=[header, *rows] if header else rows)),
    (".json", lambda header, rows: json.dumps([header, *rows] if header else rows)),
]
RECORDS = [
    (".json", lambda *table: json.dumps(objects(*table), indent=1)),
    (".jsonl", lambda *table: "\n".join(map(json.dumps, objects(*table)))),
    (".parquet", lambda *table: parquet(objects(*table))),
    (".json", lambda *table: "\n".join(map(json.dumps, objects(*table)))),
    (".json", by_column),
]


def bars(_, rows):
    return "\n".join(map(" ||| ".join, rows))
