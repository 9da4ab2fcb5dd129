"""lib/base/ against the libraries whose formats it shares, always under the sanitizers."""

import hashlib
import json
import os
import random
import struct
import subprocess
from pathlib import Path

import pytest
from msgspec.msgpack import decode, encode

import nodeagent

BASE = Path(nodeagent.__file__).with_name("native") / "lib/base"
ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "1"))
EDGES = [size + step for size in (1, 16, 32, 128, 256, 65536) for step in (-1, 0, 1)]


@pytest.fixture(scope="module")
def probe(tmp_path_factory):
    program = tmp_path_factory.mktemp("probe") / "probe"
    sources = Path(__file__).with_name("probe.c"), BASE / "fields.c", BASE / "digest.c"
    checks = "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-static-libasan"
    subprocess.run(
        ["cc", "-D_GNU_SOURCE", *checks, f"-I{BASE}", *sources, "-o", program], check=True
    )

    def ask(questions, *arguments):
        asked = b"".join(struct.pack("=I", len(each)) + each for each in questions)
        done = subprocess.run(
            [program, *map(str, arguments)],
            input=asked,
            stdout=subprocess.PIPE,
            env={"ASAN_OPTIONS": "detect_leaks=0"},
            check=True,
        )
        return done.stdout.decode().splitlines()

    return ask


def random_value(draw, depth=3):
    match draw.randrange(8 if depth else 6):
        case 0:
            return draw.choice([None, True, False])
        case 1:
            return (1 << draw.randrange(65)) - 1
        case 2:
            return -(1 << draw.randrange(64))
        case 3:
            return draw.uniform(-1e9, 1e9)
        case 4:
            return draw.randbytes(draw.choice(EDGES[:-3]))
        case 5:
            return "é" * draw.choice(EDGES[:-3])
        case 6:
            return [random_value(draw, depth - 1) for _ in range(draw.choice((0, 1, 3, 16)))]
    return {name: random_value(draw, depth - 1) for name in ("x", "y")}


def random_message(draw):
    others = {f"x{count}": random_value(draw, 1) for count in range(draw.choice((0, 2, 17)))}
    return others | {"x": random_value(draw), "": 1}


def as_c_sees(value):
    number = value if isinstance(value, int | float) else 0
    text = value.encode() if isinstance(value, str) else value
    return [
        f"{float(number):.17g}",
        number if isinstance(number, int) and number > 0 else 0,
        text.hex() if isinstance(text, bytes) else None,
        [as_c_sees(item) for item in value] if isinstance(value, list) else [],
    ]


def test_c_reads_what_msgspec_writes(probe):
    draw = random.Random(1)
    messages = [random_message(draw) for _ in range(500)]
    messages += [{"x": value} for size in EDGES for value in (b"b" * size, "t" * size, [7] * size)]
    found = map(json.loads, probe(map(encode, messages), "read"))
    assert list(found) == [as_c_sees(message["x"]) for message in messages]


def test_a_field_that_is_cut_short_is_absent(probe):
    whole = encode({"before": {"x": 1}, "x": [b"bytes", 1 << 40, -1.5, ["text"]]})
    found = probe([whole[:length] for length in range(len(whole))], "read")
    assert [json.loads(line) for line in found] == [as_c_sees(None)] * len(whole)


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_damaged_messages_are_read_within_their_bounds(probe, seed):
    draw, damaged = random.Random(seed), []
    for _ in range(300):
        whole = encode({"x": random_value(draw, 2)})
        for _ in range(20):
            copy = bytearray(whole)
            for _ in range(draw.randint(1, 4)):
                copy[draw.randrange(min(len(copy), 40))] = draw.randrange(
                    draw.choice((0, 192)), 256
                )
            damaged.append(bytes(copy[: draw.choice((len(copy), draw.randrange(len(copy))))]))
    assert len(probe(damaged, "read")) == len(damaged)


def test_msgspec_reads_what_c_writes_and_nothing_overflows(probe):
    texts = [b"t" * length for length in range(120)]
    written = probe(texts, "write", 400)
    fitting = [text for text, line in zip(texts, written, strict=True) if line]
    assert fitting == texts[: len(fitting)]
    assert 397 < len(written[len(fitting) - 1]) / 2 <= 400
    for text, line in zip(fitting, written, strict=False):
        assert decode(bytes.fromhex(line)) == {
            "type": "Probe",
            "text": text.decode(),
            "bytes": text,
            "number": (1 << 64) - 1 - len(text),
            "flag": bool(text),
            "list": [text, b""],
        }


@pytest.mark.parametrize("piece", [1, 127, 128, 1 << 20])
def test_digest_is_blake2b(probe, piece):
    contents = [random.Random(size).randbytes(size) for size in (*range(260), *EDGES)]
    wanted = [hashlib.blake2b(content, digest_size=32).hexdigest() for content in contents]
    assert probe(contents, "digest", piece) == wanted
