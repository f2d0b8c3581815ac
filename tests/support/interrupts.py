"""Stands for a signal that arrives at every bytecode of a call in turn."""

import itertools
import os
import sys

import caulk.rl

OURS = (os.path.dirname(caulk.rl.__file__),)


class Interrupt(BaseException):
    pass


def with_handler(call, handler, folders=OURS, every="opcode"):
    """Makes the call, and runs `handler(place)` before each of its bytecodes, or lines, that lie in those folders.

    A place is counted once, so a loop is interrupted in its first rounds only.
    """
    visits = {}

    def trace(frame, event, argument):
        if not frame.f_code.co_filename.startswith(folders):
            return None
        frame.f_trace_opcodes = every == "opcode"
        if event == every:
            place = frame.f_code, frame.f_lasti
            visits[place] = visits.get(place, 0) + 1
            if visits[place] <= 2:
                handler(next(count))
        return trace

    count, before = itertools.count(), sys.gettrace()
    sys._getframe().f_trace_opcodes = True  # Python 3.12 sends none unless a frame asked before settrace
    sys.settrace(trace)
    try:
        return call()
    finally:
        sys.settrace(before)


def interrupted_everywhere(make, call, folders=OURS, every="opcode"):
    """Yields a new object for each place in `call(object)`, after an exception was raised at that place."""
    for target in itertools.count():
        thing, raised = make(), []

        def handler(place, target=target, raised=raised):
            if place == target:
                raised.append(place)
                raise Interrupt

        try:
            with_handler(lambda thing=thing: call(thing), handler, folders, every)
        except Interrupt:
            pass
        if not raised:
            assert target, "the call was never interrupted"
            return
        yield thing
