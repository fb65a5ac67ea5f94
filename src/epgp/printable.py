"""Users' text as it may be shown."""

import re

# Terminals obey control characters, and XML forbids them.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """Text with escapes such as \\x1b for control characters, other than tabs and line feeds."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)
