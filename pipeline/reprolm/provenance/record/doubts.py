"""What a reader of the card must be warned of: licences, and where the weights began."""

from collections.abc import Iterator
from typing import Any

from reprolm.provenance.record import licenses

TRIAL = "This is a trial, of a few documents and steps."


def about_sources(sources: list[dict[str, Any]]) -> Iterator[str]:
    for source in {source["name"]: source for source in sources if source["concern"]}.values():
        name, license = source["name"], source["license"]
        if source["concern"] == licenses.NON_COMMERCIAL:
            yield f"{name} has a non-commercial licence: {license}."
        elif license:
            yield f"{name} has a licence whose terms are unknown to reprolm: {license}."
        elif "license_column" in source["source"]:
            yield f"{name} has an unknown licence for each row. Choose some in filter.licenses."
        else:
            yield f"{name} has an unknown licence. State it in sources.{name}.license."


def about_start(start: dict[str, Any]) -> Iterator[str]:
    """Nothing for a model whose every step is in its lineage, nor for that model's tokenizer."""
    specs = [spec for kind, spec in start.items() if spec and kind != "branch"]
    known = {spec["name"] for spec in specs if spec.get("own")}
    for name in dict.fromkeys(spec["name"] for spec in specs if spec["name"] not in known):
        yield f"It builds on {name}, whose licence and data are unknown here. See its own card."


def about_earlier(legs: list[dict[str, Any]], sources: list[dict[str, Any]]) -> Iterator[str]:
    """The sources of earlier runs bind the weights as today's do."""
    told = {(source["name"], source["license"]) for source in sources if source["epochs"]}
    read = ((source["name"], source["license"]) for leg in legs for source in leg["sources"])
    for name, license in dict.fromkeys(each for each in read if each not in told):
        if concern := licenses.concern(license):
            yield f"An earlier run read {name}, whose licence is {concern}" + (
                f": {license}." if license else "."
            )
