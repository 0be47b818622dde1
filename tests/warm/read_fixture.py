"""Reads version-1.safetensors by the format's description alone. format.rs has the same values."""

import struct
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import safetensors
from safetensors.numpy import load_file
from xxhash import xxh3_64_hexdigest

EXPECTED = {
    "weight": np.array([[-1.5, 0, 0.25], [1, 2, 1e10]], np.float32),
    "steps": np.array(-7, np.int64),
    "empty": np.zeros((0, 4), np.float32),
    "grey": np.array([[1, 2, 3], [4, 5, 6]], np.uint8),
    "rgb": np.array([[[1, 2, 3], [4, 5, 6]]], np.uint8),
    '"größe"': np.array([1, -2], np.float16),
    "stowage.filler.1": np.array([True, False]),
    "counts": np.arange(160, dtype=np.uint16),
}

path = Path(__file__).with_name("version-1.safetensors")
raw, entries = path.read_bytes(), load_file(path)
with safetensors.safe_open(path, "numpy") as file:
    metadata = file.metadata()

data_start = 8 + struct.unpack_from("<Q", raw)[0]
assert raw[8:].startswith(b'{"__metadata__":{"stowage.warm":"1"')
assert raw.endswith(b"stowage.warm.end" + struct.pack("<Q", len(raw)))
assert data_start % 256 == 0
assert metadata["stowage.checksum"] == raw[64:80].decode() == xxh3_64_hexdigest(raw[80:data_start])
assert int(metadata["stowage.length"], 16) == len(raw)
assert unquote(metadata["stowage.fingerprint"]) == 'model "é", 100%'

for name, stored in entries.items():
    record = metadata.get("stowage.tensor." + name)
    if record is None:
        assert name.startswith("stowage.filler.") and stored.dtype == np.uint8, name
        continue
    fields = dict(field.split("=") for field in record.split(" "))
    dims, pitches = ([int(n) for n in fields[key].split(",") if n] for key in ("dims", "pitches"))
    assert fields["xxh3"] == xxh3_64_hexdigest(stored.tobytes()), name
    expected = EXPECTED.pop(name)
    if stored.size != expected.size:
        strides = pitches[1:] + [stored.itemsize]
        stored = np.lib.stride_tricks.as_strided(stored, dims, strides)
    np.testing.assert_array_equal(stored, expected, name, strict=True)

assert not EXPECTED, f"missing: {list(EXPECTED)}"
print(f"safetensors {safetensors.__version__} sees the same values")
