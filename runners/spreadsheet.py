"""CSV that a spreadsheet can open safely."""

_FORMULA_STARTS = ("=", "+", "-", "@")


def cell(value: object) -> object:
    """Text that would be run as a formula gets the leading apostrophe that keeps it text. Numbers stay numbers."""
    is_formula = isinstance(value, str) and (value.lstrip().startswith(_FORMULA_STARTS) or value[:1] in ("\t", "\r"))
    return f"'{value}" if is_formula else value
