"""Runs the scenarios named on the command line, each in a process of its own, and prints its name, pid and status.

They are forked before CUDA starts, so the framework is imported only once.
"""

import gc
import os
import sys
import time


def run_each(scenarios):
    gc.freeze()
    for name in sys.argv[1:]:
        all_ended, in_use = os.pipe()
        if (pid := os.fork()) == 0:
            scenarios[name]()
            # PyTorch aborts if Python exits before the autograd engine's thread has dropped the last pass.
            time.sleep(0.05)
            return
        os.close(in_use)
        os.read(all_ended, 1)
        print(name, pid, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
