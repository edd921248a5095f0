"""Showing text that a model or a corpus wrote."""

# Such text can hold codes that move the cursor, set the clipboard or turn a line around.
_HARMLESS = {
    **{code: 0x2400 + code for code in range(0x20) if chr(code) not in "\n\t"},
    **dict.fromkeys([*range(0x7F, 0xA0), *range(0x202A, 0x202F), *range(0x2066, 0x206A)], 0xFFFD),
}


def harmless(text: str) -> str:
    """Replace each control code with a visible sign. Line breaks and tabs stay."""
    return text.translate(_HARMLESS)
