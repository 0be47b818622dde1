"""Places one trace with OmniMalloc's allocators, on one thread, for the benchmark beside this file.

The argument is a JSON file of [start, end, size] lists. The output is a JSON list of
[method, footprint, seconds].
"""

import json
import sys
import time
from pathlib import Path

import omnimalloc
from omnimalloc.allocators import GreedyByAllAllocator, SupermallocAllocator


def main() -> None:
    buffers = json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))
    allocations = tuple(
        omnimalloc.Allocation(id=index, size=size, start=start, end=end)
        for index, (start, end, size) in enumerate(buffers)
    )
    methods = {
        "OmniMalloc, best greedy": GreedyByAllAllocator(num_threads=1),
        "SuperMalloc, 1 s": SupermallocAllocator(timeout=1.0, num_threads=1),
    }
    runs = []
    for name, allocator in methods.items():
        pool = omnimalloc.Pool(id="trace", allocations=allocations)
        start = time.perf_counter()
        placed = omnimalloc.allocate(pool, allocator=allocator)
        runs.append((name, placed.size, time.perf_counter() - start))
    json.dump(runs, sys.stdout)


if __name__ == "__main__":
    main()
