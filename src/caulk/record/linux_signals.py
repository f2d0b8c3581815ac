"""The numbers of the signals in a record. They are Linux's, whatever system reads it."""

_NAMES = (
    "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT STOP TSTP TTIN TTOU URG "
    "XCPU XFSZ VTALRM PROF WINCH IO PWR SYS"
)
NAMES = {number: f"SIG{name}" for number, name in enumerate(_NAMES.split(), 1)} | {34: "SIGRTMIN", 64: "SIGRTMAX"}
HIGHEST = max(NAMES)
