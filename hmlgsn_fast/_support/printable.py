"""Users' text, made safe to show."""


def printable(text: str) -> str:
    """`text` with control, format and line-break characters written as escapes, such as \\x1b."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
