"""A harness as one TOML file. The digest of its bytes names the harness."""

from pawl.core.harness import Harness
from pawl.harness.hcp.document import Document
from pawl.harness.hcp.files import embed
from pawl.harness.hcp.layout import Layout
from pawl.harness.hcp.reading import read_harness
from pawl.harness.hcp.text import check_size, encoding
from pawl.harness.hcp.toml_writer import write_toml


def dump_hcp(harness: Harness) -> bytes:
    with encoding():
        layout = Layout(harness, editable=False)
        document = layout.document
        # Last, so that a reader meets the settings before the bulk.
        resources = document["resources"] = dict(document.pop("resources"))
        entries = resources.pop("embedded", []) + [embed(*file) for file in layout.files]
        if entries:
            resources["embedded"] = entries
        data = write_toml(document, {}).encode()
    check_size(len(data), "hcp.toml")
    return data


def load_hcp(data: bytes, *, file: str = "hcp.toml") -> Harness:
    """Reads nothing from the disk: every file that `data` names must be embedded in it."""
    return read_harness(Document(data, file), None).harness
