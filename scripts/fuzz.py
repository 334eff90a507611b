"""Fuzz the wire decoders with atheris, which is installed apart: .venv/bin/pip install atheris

usage: .venv/bin/python -m scripts.fuzz [-max_total_time=SECONDS] [other libFuzzer flags]

An input that raises anything but a refusal is saved as crash-* in the current folder. Only
Python is instrumented, so within msgspec's C the search has the samples alone to go by.
"""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["consortium", "tests"]):
    from tests.protocol.decoders import SAMPLES, decode_every_way


def fuzz(raw: bytes) -> None:
    decode_every_way(raw)


if __name__ == "__main__":
    corpus = Path(tempfile.gettempdir(), "consortium-fuzz-corpus")
    corpus.mkdir(exist_ok=True)
    for number, sample in enumerate(SAMPLES):
        (corpus / f"sample-{number}").write_bytes(sample)
    atheris.Setup([sys.argv[0], "-max_total_time=60", *sys.argv[1:], str(corpus)], fuzz)
    atheris.Fuzz()
