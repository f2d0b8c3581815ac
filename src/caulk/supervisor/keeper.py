"""A script that passes SIGKILL and SIGSTOP on from the process group that it starts in to the one that it is given.

No process can catch those two, but its parent sees them. So a child stays in the first group, and its parent leaves.
"""

import os
import signal
import sys


def keep(group: int) -> None:
    sentinel = os.fork()
    if not sentinel:
        os.read(0, 1)
        return
    os.setsid()  # in the same session, it would keep the kernel from seeing that the first group is orphaned
    while True:
        status = os.waitpid(sentinel, os.WUNTRACED | os.WCONTINUED)[1]
        if os.WIFSTOPPED(status):
            os.killpg(group, signal.SIGSTOP)
        elif os.WIFCONTINUED(status):
            os.killpg(group, signal.SIGCONT)
        else:
            if os.waitstatus_to_exitcode(status) == -signal.SIGKILL:
                os.killpg(group, signal.SIGKILL)
            return


if __name__ == "__main__":
    keep(int(sys.argv[1]))
