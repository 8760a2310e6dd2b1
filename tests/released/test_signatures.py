"""Every released name is still there, and takes the arguments that it took."""

import json
from pathlib import Path

import pytest

from tests.released.signatures import breaks, describe, surface

pytestmark = [pytest.mark.colab, pytest.mark.once]

# Each has its upgrade step in CHANGELOG.md.
CHANGED = {"cache": ["KEYWORD_ONLY shuffle had the default False"]}
# These have gained optional parameters after their only one, which breaks no call.
CHANGED["RandomCrop3D"] = ["the positional parameters have changed"]
CHANGED["uniform"] = CHANGED["normal"] = CHANGED["RandomCrop3D"]
# In the layers, the filters and `Augmented`, None now tells that these were left out.
NOW_NONE = {
    "fill_mode": "'reflect'",
    "kernel_size": "3",
    "mask_fill_value": "0",
    "targets": "'labels'",
    "value_range": "(0, 255)",
}
FILES = sorted(Path(__file__).parent.glob("*/signatures.json"))


def unexpected(released, now):
    nones = [p.removesuffix("=None") for p in now.get("parameters", []) if p.endswith("=None")]
    meant = [f"{p} had the default {NOW_NONE.get(p.split()[-1])}" for p in nones]
    return [reason for reason in breaks(released, now) if reason not in meant]


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.parent.name)
def test_no_released_name_or_argument_has_changed(file):
    frozen = json.loads(file.read_text())
    now = surface({name.split(".")[2] for name in frozen if name.startswith("kgs.layers.")})
    found = {
        name: unexpected(released, now[name]) if name in now else ["is gone"]
        for name, released in frozen.items()
    }
    assert {
        name: reasons
        for name, reasons in found.items()
        if reasons not in ([], CHANGED.get(name.rpartition(".")[2]))
    } == {}


def released(a, b=1, *, c, d=None, **kwargs):
    pass


@pytest.mark.parametrize(
    "later",
    [
        lambda a, b=1, *, c, d=None, e=0, **kwargs: None,
        lambda a, b=1, *, d=None, c=2, **options: None,
    ],
    ids=["a new option", "a new default, and another order of keywords"],
)
def test_a_compatible_change_passes(later):
    assert breaks(describe(released), describe(later)) == []


@pytest.mark.parametrize(
    "later",
    [
        lambda x, b=1, *, c, d=None, **kwargs: None,
        lambda a, e=0, b=1, *, c, d=None, **kwargs: None,
        lambda a, *, b=1, c, d=None, **kwargs: None,
        lambda a, b=2, *, c, d=None, **kwargs: None,
        lambda a, b=1, *, c, d, **kwargs: None,
        lambda a, b=1, *, c, **kwargs: None,
        lambda a, b=1, *, c, d=None: None,
        lambda a, b=1, *, c, e, d=None, **kwargs: None,
        None,
    ],
    ids=[
        *("renamed", "moved", "now keyword-only", "another default", "no default", "removed"),
        *("no kwargs", "a new required argument", "not callable"),
    ],
)
def test_a_break_is_found(later):
    assert breaks(describe(released), describe(later))


def test_a_lost_setter_is_found():
    assert breaks(describe(property(id, setattr)), describe(property(id)))
