"""Which licences need a second look before a model is published."""

import re

NON_COMMERCIAL, UNKNOWN = "non-commercial", "unknown"
_NON_COMMERCIAL = re.compile(r"(?<![a-z])nc(?![a-z])|non.?commercial|(research|academic).only")
# SPDX's and the Hub's ids of licences that allow commercial use, some of them on conditions.
_OPEN = re.compile(
    r"(mit|apache|0?bsd(-[234]-clause(-clear)?)?|isc|zlib|bsl-1\.0|unlicense|wtfpl|public-domain|python"
    r"|psf|artistic|afl|ecl|epl|eupl|mpl|[al]?gpl|gfdl|cc0|cc-by(-sa)?|odc-by|odbl|pddl"
    r"|cdla-(permissive|sharing))(-\d+(\.\d+)?)?(-only|-or-later|\+)?"
)


def concern(license: str | None) -> str | None:
    """Of several licences the worst counts, and one that is not known to be open is unknown."""
    text = re.sub(r"[\s_]+", "-", (license or "").strip().casefold())
    if _NON_COMMERCIAL.search(text):
        return NON_COMMERCIAL
    names = (name.strip("-()") for name in re.split("-and-|-or-(?!later)|[,;]", text))
    return None if all(map(_OPEN.fullmatch, names)) else UNKNOWN
