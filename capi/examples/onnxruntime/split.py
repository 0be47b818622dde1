"""Moves an ONNX model's weights to a file beside it, which ONNX Runtime maps instead of parsing.

usage: split.py INPUT.onnx OUTPUT.onnx
"""

import sys
from pathlib import Path

import onnx


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    source, output = map(Path, sys.argv[1:])
    weights = output.with_suffix(".weights")
    model = onnx.load(source)
    # onnx appends to an existing file.
    weights.unlink(missing_ok=True)
    onnx.save(model, output, save_as_external_data=True, location=weights.name)


if __name__ == "__main__":
    main()
