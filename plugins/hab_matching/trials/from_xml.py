"""The XML that the registry has retired, in which TREC's snapshots come."""

import re

from lxml import etree

from hab_matching.trials.trial import Trial, unescape

_DECLARATION = re.compile(r"\A\s*<\?xml[^>]*>")
_ITEM = re.compile(r"(?:[-*]|\d+\.)\s")


def from_xml(text: str) -> Trial:
    """Read as much as can be read, even of broken XML. No entity is fetched or expanded."""
    # Without huge_tree, all that follows a text of 10 MB would be dropped.
    parser = etree.XMLParser(
        resolve_entities=False, no_network=True, recover=True, remove_comments=True, huge_tree=True
    )
    try:
        root = etree.fromstring(_DECLARATION.sub("", text).encode(), parser)
    except etree.XMLSyntaxError:
        root = None
    if root is None:
        return Trial()

    def every(path: str) -> tuple[str, ...]:
        texts = ("\n".join(map(str.strip, _paragraphs(element))) for element in root.findall(path))
        return tuple(filter(None, texts))

    def one(path: str) -> str:
        return "\n".join(every(path))

    outline = [line for element in root.findall("eligibility/criteria") for line in _paragraphs(element)]
    return Trial(
        id=one("id_info/nct_id"),
        title=one("brief_title"),
        official_title=one("official_title"),
        status=one("overall_status"),
        study_type=one("study_type"),
        phase=one("phase"),
        conditions=every("condition"),
        keywords=every("keyword"),
        interventions=every("intervention/intervention_name"),
        summary=one("brief_summary"),
        description=one("detailed_description"),
        population=one("eligibility/study_pop"),
        criteria="\n".join(map(str.strip, outline)),
        outline="\n".join(outline),
        sex=one("eligibility/gender"),
        gender_based=one("eligibility/gender_based").lower() == "yes",
        gender_description=one("eligibility/gender_description"),
        minimum_age=one("eligibility/minimum_age"),
        maximum_age=one("eligibility/maximum_age"),
        healthy_volunteers=one("eligibility/healthy_volunteers"),
        locations=tuple(place.replace("\n", ", ") for place in every("location/facility")),
    )


def _paragraphs(element: etree._Element) -> list[str]:
    """One indented line for each paragraph or item of a list, which the registry wraps."""
    is_address = element.tag == "facility"
    text = unescape(("\n\n" if is_address else "").join(map(str, element.itertext())))
    paragraphs: list[list[str]] = [[]]
    for line in text.replace("\r", "").split("\n"):
        if not line.strip() or _ITEM.match(line.strip()):
            paragraphs.append([])
        paragraphs[-1] += [line] if line.strip() else []
    return [_indent(lines[0]) + " ".join(" ".join(lines).split()) for lines in paragraphs if lines]


def _indent(line: str) -> str:
    """The registry aligns the numbers of a list on the right, and sets a list in from the text that it belongs with."""
    width = len(line) - len(line.lstrip())
    marker = _ITEM.match(line.lstrip())
    return " " * (max(0, width + len(marker[0].rstrip(". ")) - 11) if marker else max(0, width - 8))
