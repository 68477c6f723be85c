"""The words, brackets and comments of BIF."""

import re

from jbn._errors import FormatError
from jbn._io.scanner import QUOTED, Scanner, unquoted

_BARE_WORDS = re.compile(r'(?:[^;(){}"/]++|/(?![/*]))*+')
_COMMENT = r"//[^\n]*|/\*[\s\S]*?\*/"
# After a quote that is not closed, the rest of the line is plain text.
_PROPERTY = re.compile(rf'((?:{QUOTED}|"[^;\n]*+|[^;"]++)*+);')


class BifScanner(Scanner):
    skip = re.compile(rf"(?:\s+|{_COMMENT})*+")
    token = re.compile(rf'{QUOTED}|(?:[^\s,;|(){{}}\[\]"/]|/(?![/*]))++|\S')

    def unexpected(self, wanted: str) -> FormatError:
        if self.peek() == "/" and self._text.startswith("/*", self.position):
            return self.error("this comment is never closed.")
        return super().unexpected(wanted)

    def word(self, wanted: str) -> str:
        """Take one name, bare or quoted."""
        token = self.peek()
        if token in ("", "/", *',;|(){}[]"') or self._text.startswith("/*", self.position):
            raise self.unexpected(wanted)
        self.position += len(token)
        return unquoted(token)

    def words(self, closer: str, context: str) -> list[str]:
        """Take words up to and including `closer`. Commas and bars count as space."""
        words: list[str] = []
        while True:
            words += self._advance(_BARE_WORDS).replace(",", " ").replace("|", " ").split()
            if self._text.startswith(closer, self.position):
                self.position += 1
                return words
            if self._text.startswith('"', self.position):
                words.append(self.word(f"a closing quote {context}"))
            elif not self._advance(self.skip):
                raise self.unexpected(f"{closer!r} {context}")

    def property_text(self) -> str:
        """Take the free text of a property, up to and including its semicolon."""
        match = _PROPERTY.match(self._text, self.position)
        if not match:
            raise self.error("this property has no closing ';'.")
        self.position = match.end()
        return match[1]
