"""A summary as HTML."""

from collections.abc import Sequence
from html import escape

_STYLE = 'style="text-align: left; vertical-align: top"'


def summary_html(rows: Sequence[tuple[str, str]]) -> str:
    sections: dict[str, list[str]] = {}
    for heading, sentence in rows:
        # A lone dollar sign in its own element cannot open mathematics in a notebook.
        sections.setdefault(heading, []).append(escape(sentence).replace("$", "<span>$</span>"))
    body = "".join(
        f"<tr><th {_STYLE}>{escape(heading)}</th><td {_STYLE}>{'<br>'.join(lines)}</td></tr>"
        for heading, lines in sections.items()
    )
    return f'<table class="tex2jax_ignore mathjax_ignore">{body}</table>'
