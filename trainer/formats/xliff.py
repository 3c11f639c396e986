"""Translations in XLIFF 1.2 and 2, as localisation tools exchange them."""

from unicoder.trainer.formats.columns import as_named
from unicoder.trainer.formats.naming import read_name
from unicoder.trainer.formats.text import File
from unicoder.trainer.formats.xml_units import UnitReader, Units, has_root

_UNITS = "trans-unit", "segment"  # in version 1.2, and in 2
_ATTRIBUTES = {"source": ("source-language", "srclang"), "target": ("target-language", "trglang")}


def is_xliff(start: str) -> bool:
    return has_root(start, "xliff")


def units(file: File) -> Units:
    """Yields each unit's last line, and its texts by language. Suggested matches are left out."""
    return _Reader(file).units()


class _Reader(UnitReader):
    """A unit has a `<source>` and a `<target>`, whose languages an enclosing element gives."""

    placeholders = "x", "ph", "cp"

    def __init__(self, file: File) -> None:
        super().__init__(file)
        self.pair, self.languages = read_name(file).pair, dict[str, str]()

    def opened(self, name: str, attributes: dict[str, str]) -> None:
        if name in ("xliff", "file"):
            if "source-language" in attributes:  # in version 1.2, each file has its own
                self.languages.clear()
            for side, keys in _ATTRIBUTES.items():
                if tag := next(filter(None, map(attributes.get, keys)), None):
                    self.languages[side] = tag
        elif name in _ATTRIBUTES and self.path[-2] in _UNITS:
            if not (tag := attributes.get("xml:lang") or self.languages.get(name)):
                self.refuse(f'no language is given for <{name}>; add {name}-language="…" to <file>')
            self.take_text(as_named(tag, self.pair))

    def ends_unit(self, name: str) -> bool:
        return name in _UNITS
