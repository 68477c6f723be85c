"""The apostrophe that keeps a spreadsheet from running text as a formula: putting it on, and taking it off."""

import re

import pyarrow as pa
import pyarrow.compute as pc

_FORMULA = r"(\s*[=+\-@]|[\t\r])"
_SIGNED_NUMBER = r"^[+\-](\d+[.,]?\d*|[.,]\d+)([eE][+\-]?\d+)?$"
_GUARD = re.compile(f"^'(?={_FORMULA})")


def guarded(column: pa.Array) -> pa.Array:
    """Put an apostrophe before each text that starts like a formula. Signed numbers are left alone."""
    if pa.types.is_dictionary(column.type):
        return guarded(column.dictionary).take(column.indices)
    if not pa.types.is_string(column.type):
        return column
    risky = pc.and_not(*(pc.match_substring_regex(column, pattern) for pattern in (f"^{_FORMULA}", _SIGNED_NUMBER)))
    return pc.if_else(risky, pc.binary_join_element_wise("'", column, ""), column)


def unguarded(text: str) -> str:
    return _GUARD.sub("", text)
