"""Runs Python as caulk would find it on macOS or Windows: `python other_systems.py win32 (-m MODULE | SCRIPT) ARGS`.

There are no C modules and no /proc. caulk's modules get a `sys`, `os`, `signal` and so on with that system's names and
numbers. Other code keeps the real ones, since it has to work here.
"""

import builtins
import enum
import runpy
import signal
import sys
import types

_NOT_ON_MACOS = {
    "os": "memfd_create pidfd_open sched_getaffinity sched_setaffinity posix_fallocate posix_fadvise fdatasync pipe2 "
    "eventfd waitid O_TMPFILE O_PATH O_DIRECT",
    "signal": "sigtimedwait sigwaitinfo pidfd_send_signal",
    "select": "epoll",
    "socket": "SO_PASSCRED SO_PEERCRED SCM_CREDENTIALS SOCK_CLOEXEC SOCK_NONBLOCK MSG_CMSG_CLOEXEC",
    "mmap": "MADV_NOHUGEPAGE MADV_HUGEPAGE MADV_DONTFORK MADV_DONTDUMP MADV_REMOVE MAP_POPULATE",
}
_NOR_ON_WINDOWS = {
    "os": "fork register_at_fork getuid geteuid getgid getpgid getpgrp setpgid setsid killpg chown fchown fchmod pread "
    "pwrite preadv pwritev readv writev sysconf confstr statvfs uname tcgetpgrp wait wait4 sched_yield posix_spawn "
    "WNOHANG WEXITED WNOWAIT WUNTRACED O_CLOEXEC O_NONBLOCK O_NOFOLLOW O_DIRECTORY",
    "signal": "alarm setitimer pthread_sigmask pthread_kill siginterrupt sigpending SIG_BLOCK SIG_UNBLOCK SIG_SETMASK",
    "select": "poll POLLIN",
    "socket": "AF_UNIX SCM_RIGHTS CMSG_SPACE CMSG_LEN MSG_DONTWAIT",
    "mmap": "MAP_PRIVATE MAP_SHARED MAP_ANONYMOUS PROT_READ PROT_WRITE MADV_DONTNEED",
}
_UNIX_MODULES = ("fcntl", "resource", "termios", "tty", "pty", "pwd", "grp", "posix")
_ON_MACOS = (
    "HUP INT QUIT ILL TRAP ABRT EMT FPE KILL BUS SEGV SYS PIPE ALRM TERM URG STOP TSTP CONT CHLD TTIN TTOU IO XCPU "
    "XFSZ VTALRM PROF WINCH INFO USR1 USR2"
)
_SIGNALS = {
    "darwin": {f"SIG{name}": number for number, name in enumerate(_ON_MACOS.split(), 1)},
    "win32": {"SIGINT": 2, "SIGILL": 4, "SIGFPE": 8, "SIGSEGV": 11, "SIGTERM": 15, "SIGBREAK": 21, "SIGABRT": 22},
}


class _View(types.ModuleType):
    """A module, less some names and with others changed."""

    def __init__(self, module, lacking, changed):
        super().__init__(module.__name__)
        vars(self).update(changed, _module=module, _lacking=lacking)

    def __getattr__(self, name):
        if name in self._lacking:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return getattr(self._module, name)


class _NoCModules:
    def find_spec(self, name, path, target=None):
        if name == "caulk.native._core" or name.startswith("caulk.rl._c_"):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)


def _views(system):
    signals = enum.IntEnum("Signals", _SIGNALS[system])
    changed = {
        "sys": {"platform": system},
        "signal": {"Signals": signals, "NSIG": max(signals) + 1, **signals.__members__},
        "os": {"name": "nt", "sep": "\\"} if system == "win32" else {},
    }
    views = {}
    for name in ("sys", *_NOT_ON_MACOS):
        lacking = f"{_NOT_ON_MACOS.get(name, '')} {_NOR_ON_WINDOWS.get(name, '') * (system == 'win32')}".split()
        lacking += signal.Signals.__members__ if name == "signal" else ()
        views[name] = _View(__import__(name), lacking, changed.get(name, {}))
    return views


def _hide_proc(event, arguments):
    if event in ("open", "os.listdir", "os.scandir") and str(arguments[0]).startswith(("/proc", "/sys/", "/dev/shm")):
        if not sys._getframe(1).f_globals["__name__"].startswith("psutil"):  # which has other ways there
            raise FileNotFoundError(2, "No such file or directory", arguments[0])


def become(system):
    views, real_import = _views(system), builtins.__import__

    def import_for(name, globals=None, locals=None, fromlist=(), level=0):
        if (globals or {}).get("__name__", "").partition(".")[0] == "caulk":
            if system == "win32" and name in _UNIX_MODULES:
                raise ModuleNotFoundError(f"No module named {name!r}", name=name)
            if name in views:
                return views[name]
        return real_import(name, globals, locals, fromlist, level)

    builtins.__import__ = import_for
    sys.meta_path.insert(0, _NoCModules())
    sys.addaudithook(_hide_proc)


if __name__ == "__main__":
    become(sys.argv[1])
    sys.path[0] = ""
    if sys.argv[2] == "-m":
        del sys.argv[:3]
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        del sys.argv[:2]
        runpy.run_path(sys.argv[0], run_name="__main__")
