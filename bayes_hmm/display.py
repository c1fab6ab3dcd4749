"""How an object that prints as plain text shows in a notebook."""

from html import escape


class Preformatted:
    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"
