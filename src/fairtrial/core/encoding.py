"""The one call that tells which encoding a file is in."""

# What editors, shells and spreadsheets write. Each rarer encoding would only add wrong guesses.
_ENCODINGS = """
    ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 utf-32-le utf-32-be
    cp1250 cp1251 cp1252 cp1253 cp1254 cp1255 cp1256 cp874 cp932 cp949 gb18030 big5
"""


def detect_encoding(data: bytes) -> tuple[str, float]:
    """Returns the codec that `data` seems to be in, and the library's confidence from 0 to 1."""
    import chardet  # only a process that reads a file should wait for it

    found = chardet.detect(
        data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS.split(), compat_names=False
    )
    # It names none for text that is dense with control characters, such as a terminal's colours.
    return found["encoding"] or "utf-8", found["confidence"]
