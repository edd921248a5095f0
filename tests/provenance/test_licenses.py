import pytest

from reprolm.provenance.record.licenses import concern

CASES = {
    None: ["MIT", "apache-2.0", "Apache 2.0", "ODC-By-1.0", "GPL-2.0-or-later", "(MIT OR CC0-1.0)"],
    "non-commercial": ["CC-BY-NC-4.0", "CC BY-NC-SA 3.0", "mit AND cc-by-nc-2.0", "Noncommercial"],
    "unknown": [None, "", "unknown", "other", "llama2", "CC-BY-ND-4.0", "MIT AND other", "BSL-1.1"],
}


@pytest.mark.parametrize(("expected", "licenses"), CASES.items())
def test_only_a_licence_known_to_be_open_passes_without_a_flag(expected, licenses):
    assert {name: concern(name) for name in licenses} == dict.fromkeys(licenses, expected)
