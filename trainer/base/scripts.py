"""The scripts that put no spaces between words."""

import regex

CHINESE_JAPANESE = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]")
SOUTHEAST_ASIAN = regex.compile(r"\p{Line_Break=Complex_Context}")  # Thai, Lao, Khmer, Burmese…
UNSPACED = regex.compile(f"(?:{CHINESE_JAPANESE.pattern}|{SOUTHEAST_ASIAN.pattern})")
