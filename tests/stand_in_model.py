"""Speaks for a node's model, without the seconds that PyTorch takes to load.

Its result for a file is a copy under a new UID. Words in a scan make it misbehave.
"""

import json
import os
import random
import sys
import time
from pathlib import Path

task, sha256 = sys.argv[1:]
greeting = {"task": task, "sha256": sha256, "reads_volumes": task == "synthesize"}
print(json.dumps(greeting), flush=True)
for line in sys.stdin:
    request = json.loads(line)
    out, files = Path(request["out"]), {}
    out.mkdir()
    answer = {"outcome": "done", "files": files}
    for scan in Path(request["source"]).iterdir():
        content = scan.read_bytes()
        if b"CRASH" in content:
            os.kill(os.getpid(), 9)
        if b"HANG" in content:
            time.sleep(30)
        if b"DAMAGED" in content:
            answer = {"outcome": "failed", "reason": "it is damaged"}
        if b"LARGE" in content and (out.parents[2] / "disk is full").exists():
            answer = {"outcome": "disk full"}
        (out / scan.name).write_bytes(
            content.replace(b"7777777", b"%d" % random.randrange(10**6, 7 * 10**6))
        )
        files[scan.name] = "1.2.840.10008.5.1.4.1.1." + ("2" if task == "synthesize" else "6.1")
    print(json.dumps(answer), flush=True)
