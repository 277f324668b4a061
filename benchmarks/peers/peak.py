"""Runs `FILE ARGUMENTS` or `-m MODULE ARGUMENTS` in this process, and notes its peak memory.

That is the GPU's if one was used, and otherwise the resident size. It goes to the first argument.
"""

import resource
import runpy
import sys
from pathlib import Path

note, *sys.argv = sys.argv[1:]
try:
    if sys.argv[0] == "-m":
        del sys.argv[0]
        runpy.run_module(sys.argv[0], run_name="__main__")
    else:
        runpy.run_path(sys.argv[0], run_name="__main__")
finally:
    on_gpu = sys.modules["torch"].cuda.max_memory_allocated()
    Path(note).write_text(str(on_gpu or 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss))
