import bz2
import gzip
import lzma

import pytest
from hypothesis import given
from hypothesis import strategies as st

from unicoder.errors import UserError
from unicoder.trainer.formats.text import MAX_LINE, Hints, aligned_lines, lines

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-32"]
words = st.text(st.characters(categories=["L", "N", "P"]), min_size=1, max_size=6)


@given(
    st.lists(st.lists(words, max_size=4).map(" ".join), min_size=1, max_size=8),
    st.sampled_from(ENCODINGS),
    st.sampled_from(["\n", "\r\n", " \t\n"]),
    st.sampled_from([bytes, gzip.compress, bz2.compress, lzma.compress]),
)
def test_a_file_reads_the_same_however_it_was_saved(
    tmp_path_factory, text, encoding, end, compress
):
    path = tmp_path_factory.getbasetemp() / "saved"
    path.write_bytes(compress("".join(line + end for line in text).encode(encoding)))
    assert list(lines(Hints(None if "8" in encoding else encoding).on(path))) == text


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_without_a_mark(tmp_path, encoding):
    (tmp_path / "a").write_text("один два\nthree\n", encoding)
    assert list(lines(Hints(encoding).on(tmp_path / "a"))) == ["один два", "three"]


@pytest.mark.parametrize("character", ["\u2028", "\u2029", "\x85", "\f", "\v", "\r", "\x1c"])
def test_only_a_line_feed_ends_a_line(tmp_path, character):
    (tmp_path / "a").write_text(f"one{character}two\nthree\n")
    (tmp_path / "b").write_text("un deux\ntrois")
    pairs = list(aligned_lines(tmp_path / "a", tmp_path / "b"))
    assert pairs == [("one two", "un deux"), ("three", "trois")]


def test_blank_lines_at_the_end_may_differ_but_do_not_hide_a_missing_line(tmp_path):
    for name, text in {"a": "1\n2\n3\n\n", "same": "1\n2\n3", "short": "1\n3\n\n"}.items():
        (tmp_path / name).write_text(text)
    assert len(list(aligned_lines(tmp_path / "a", tmp_path / "same"))) == 3
    with pytest.raises(UserError, match=r"has 4 lines and .*short has 3"):
        list(aligned_lines(tmp_path / "a", tmp_path / "short"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("ok\ncafé\n".encode("latin-1"), "line 2: not UTF-8"),
        (b"ok\n" + b"x" * (MAX_LINE + 9), "line 2: longer than 1,048,576"),
        (gzip.compress(bytes(range(32, 127)) * 99)[:-20], "truncated or damaged"),
        (b"one\rtwo\rthree\r", "CR alone"),
        ("one\n".encode("utf-16"), "line 1: not UTF-8.*--encoding utf-16"),
    ],
    ids=["latin-1", "long", "truncated", "cr", "utf-16"],
)
def test_a_file_that_cannot_be_read_is_named_with_the_cause(tmp_path, content, message):
    (tmp_path / "input").write_bytes(content)
    with pytest.raises(UserError, match=f"input.*{message}"):
        list(lines(tmp_path / "input"))
