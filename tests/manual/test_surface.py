import re

import pawl
from tests.manual import surface
from tests.manual.pages import PAGES, blocks, spans


def test_nothing_that_was_promised_has_gone_and_nothing_is_promised_by_accident():
    promised, present = set(surface.LISTING.read_text().splitlines()), surface.surface()
    assert sorted(promised - present) == [], "Users rely on these. Put them back."
    assert sorted(present - promised) == [], "If it is for good: python -m tests.manual.surface"


def test_the_pages_show_no_private_name():
    shown = {name for page in PAGES for span in spans(page) for name in _methods_in(span)}
    assert shown - {*surface.methods(pawl.Workspace)} == set()
    for_users = PAGES.keys() - {"architecture.md"}  # That page is for those who change Pawl.
    code = [span for page in for_users for span in spans(page)]
    code += [each.text for each in blocks("python") if each.page in for_users]
    packages = r"\bpawl\.(?:cli|core|engine|gate|harness|report|server|store|tasks|workspace)\.\w+"
    assert [name for text in code for name in re.findall(packages, text)] == []


def _methods_in(span):
    return re.findall(r"^(?:pawl\.)?[Ww]orkspace\.(?!entries\b|md\b)(\w+)", span)
