import json

import pytest

import berth
from berth import _codec, _frames, models
from fakes import GOLDEN

NESTED = {"session": models.Session, "process": models.Process, "problem": models.Problem, "size": models.Size}


def cases(direction, *expected):
    found = [case for case in GOLDEN if case["direction"] == direction and case["expect"] in expected]
    assert found
    return pytest.mark.parametrize("case", found, ids=[case["name"] for case in found])


def message(case):
    return case["text"] if "text" in case else bytes.fromhex(case["hex"])


def frame(case):
    fields = dict(case["frame"])
    if "data_hex" in fields:
        fields["data"] = bytes.fromhex(fields.pop("data_hex"))
    return fields


@cases("client", "roundtrip")
def test_encodes(case):
    encoded = _frames.encode(frame(case))
    assert json.loads(encoded) == json.loads(case["text"]) if "text" in case else encoded == message(case)


@cases("server", "roundtrip", "decode")
def test_decodes(case):
    decoded = _frames.decode(message(case))
    for name, wanted in frame(case).items():
        if name in NESTED:
            assert _codec.decode(NESTED[name], decoded[name]) == _codec.decode(NESTED[name], wanted)
        else:
            assert decoded[name] == wanted


@cases("server", "unknown")
def test_ignores(case):
    assert _frames.decode(message(case)) is None


@cases("server", "malformed")
def test_refuses(case):
    with pytest.raises(berth.ProtocolError):
        _frames.decode(message(case))
