"""Where prepared data lies. An address may hold a secret, which must reach no file and no log."""

import re
from typing import Self

HIDDEN = "***"


def is_remote(address: str) -> bool:
    return re.match(r"\w+://|pipe:", address) is not None


class Address(str):
    """Reads as the address without its secrets, wherever it is shown or stored.

    Those are a URL's user, password and query, and all of a `pipe:` command, in which no rule could
    tell them from the other words. Only the code that fetches files asks for the `whole`.
    """

    whole: str

    def __new__(cls, text: str) -> Self:
        shown = text
        if text.startswith("pipe:"):
            shown = f"pipe:{HIDDEN}"
        elif is_remote(text):
            # A password with a bare / ? or # in it makes no valid URL, but is a password still.
            shown = re.sub(
                r"(?s)(?<=://)([^/?#]*:(?!\d+/).*|[^/?#]*)@", f"{HIDDEN}@", text, count=1
            )
            shown = re.sub(r"(?s)(?<=[?#]).+", HIDDEN, shown)
            if re.search(r"(?s)[?#].*@", text):  # there is no telling which of the two it is
                shown = f"{text.partition(':')[0]}://{HIDDEN}"
        address = super().__new__(cls, shown)
        address.whole = text.whole if isinstance(text, Address) else text
        return address

    @property
    def is_incomplete(self) -> bool:
        """Whether it was read back from a record, and so has lost its secrets."""
        return is_remote(self) and HIDDEN in self and self == self.whole
