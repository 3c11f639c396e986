"""Translation memories in TMX."""

from unicoder.trainer.formats.columns import as_named
from unicoder.trainer.formats.naming import read_name
from unicoder.trainer.formats.text import File
from unicoder.trainer.formats.xml_units import UnitReader, Units, has_root


def is_tmx(start: str) -> bool:
    return has_root(start, "tmx")


def units(file: File) -> Units:
    """Yields each unit's last line, and its texts by language."""
    return _Reader(file).units()


class _Reader(UnitReader):
    """A `<tu>` has a `<tuv>` for each language, and that has its text in a `<seg>`."""

    placeholders = "ph", "ut"

    def __init__(self, file: File) -> None:
        super().__init__(file)
        self.pair, self.language = read_name(file).pair, ""

    def opened(self, name: str, attributes: dict[str, str]) -> None:
        if name == "tuv":
            tag = attributes.get("xml:lang") or attributes.get("lang", "")
            self.language = as_named(tag, self.pair)
        elif name == "seg":
            self.take_text(self.language)

    def ends_unit(self, name: str) -> bool:
        return name == "tu"
