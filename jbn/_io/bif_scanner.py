"""The words, brackets and comments of BIF."""

import re

from jbn._errors import FormatError

_COMMENT = r"//[^\n]*|/\*[\s\S]*?\*/"
_QUOTED = r'"(?:[^"\\\n]|\\.)*+"'
_SKIP = re.compile(rf"(?:\s+|{_COMMENT})*+")
_TOKEN = re.compile(rf'{_QUOTED}|(?:[^\s,;|(){{}}\[\]"/]|/(?![/*]))++|\S')
_BARE_WORDS = re.compile(r'(?:[^;(){}"/]++|/(?![/*]))*+')
_PROPERTY = re.compile(rf"((?:{_QUOTED}|[^;])*+);")
_ESCAPE = re.compile(r"\\(.)")


class Scanner:
    """A cursor over BIF text. The parser says what comes next, since a property's text is not made of words."""

    def __init__(self, text: str, source: str) -> None:
        self._text = text
        self._source = source
        self.position = 0

    def error(self, message: str, position: int | None = None) -> FormatError:
        """Build an error that gives the file and the line of `position`, or of the cursor."""
        line = self._text.count("\n", 0, self.position if position is None else position) + 1
        return FormatError(f"{self._source}, line {line}: {message}")

    def peek(self) -> str:
        """Move past space and comments, and return the next token, which is empty at the end."""
        self._advance(_SKIP)
        token = _TOKEN.match(self._text, self.position)
        return token[0] if token else ""

    def accept(self, token: str) -> bool:
        """Take `token` if it comes next."""
        found = self.peek() == token
        self.position += len(token) if found else 0
        return found

    def expect(self, token: str, context: str) -> None:
        if not self.accept(token):
            raise self.unexpected(f"{token!r} {context}")

    def unexpected(self, wanted: str) -> FormatError:
        token = self.peek()
        if self._text.startswith("/*", self.position):
            return self.error("this comment is never closed.")
        if "\ufffd" in token or "\0" in token:
            return self.error(f"expected {wanted}, but found bytes that are not UTF-8 text.")
        return self.error(f"expected {wanted}, but found {repr(token[:40]) if token else 'the end of the file'}.")

    def word(self, wanted: str) -> str:
        """Take one name, bare or quoted."""
        token = self.peek()
        if token in ("", "/", *',;|(){}[]"') or self._text.startswith("/*", self.position):
            raise self.unexpected(wanted)
        self.position += len(token)
        return _ESCAPE.sub(r"\1", token[1:-1]) if token.startswith('"') else token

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
            elif not self._advance(_SKIP):
                raise self.unexpected(f"{closer!r} {context}")

    def property_text(self) -> str:
        """Take the free text of a property, up to and including its semicolon."""
        found = _PROPERTY.match(self._text, self.position)
        if not found:
            raise self.error("this property has no closing ';'.")
        self.position = found.end()
        return found[1]

    def _advance(self, pattern: re.Pattern[str]) -> str:
        found = pattern.match(self._text, self.position)
        assert found, "the pattern matches empty text"
        self.position = found.end()
        return found[0]
