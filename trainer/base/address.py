"""Where prepared data lies. An address may hold a secret, which must reach no file and no log."""

import re
from typing import Self

HIDDEN = "***"


def is_remote(address: str) -> bool:
    return re.match(r"[\w+.-]+://|pipe:", address) is not None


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
            scheme, rest = text.split("://", 1)
            login, at, place = rest.rpartition("@")  # a password may hold a bare / ? or #
            place = (
                HIDDEN if re.search("[?#]", login) else re.sub(r"(?s)(?<=[?#]).+", HIDDEN, place)
            )
            shown = f"{scheme}://{HIDDEN * len(at)}{at}{place}"
        address = super().__new__(cls, shown)
        address.whole = text.whole if isinstance(text, Address) else text
        return address

    @property
    def is_incomplete(self) -> bool:
        """Whether it was read back from a record, and so has lost its secrets."""
        return is_remote(self) and HIDDEN in self and self == self.whole


def without_secrets(argument: str) -> str:
    """Returns a word of a command line, which may be `--data=ADDRESS`, as it may be shown."""
    flag, equals, value = (
        argument.partition("=") if argument.startswith("--") else ("", "", argument)
    )
    return f"{flag}{equals}{Address(value)}"
