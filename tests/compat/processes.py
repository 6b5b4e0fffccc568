"""The stand-in replaces a module for a whole process, so these tests start their own."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def python(*args, cwd=ROOT, **environment):
    return subprocess.run(
        [sys.executable, *map(str, args)],
        cwd=cwd,
        env=os.environ | environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
    )


def simgpu_run(*args, **options):
    return python("-m", "simgpu", "run", *args, **options)
