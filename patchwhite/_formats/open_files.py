"""The files and decoders that one job keeps open, and what it has learned of its files.

Decoders lie many calls below the job, behind stores that pickle. So they find the job's `OpenFiles` in a context
variable, which the threads of that job inherit. Outside a job, nothing is kept.
"""

import logging
import sys
import threading
import traceback
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache, wraps
from typing import Any, NamedTuple, cast
from weakref import WeakValueDictionary

MOST_IDLE = 16
MOST_ANSWERS = 16
DECODER_LOGS = ("imagecodecs", "tifffile")


class _Idle(NamedTuple):
    """An open handle that nobody is using."""

    key: object
    thread: int
    """The one that used it last."""
    handle: Any
    closing: ExitStack


@dataclass(slots=True)
class _Loan:
    """A handle for the length of a `with` block."""

    idle: _Idle
    give_back: Callable[[_Idle], None]

    def __enter__(self) -> Any:
        return self.idle.handle

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if error is None:
            self.give_back(self.idle)
        else:
            self.idle.closing.__exit__(kind, error, traceback)


class OpenFiles:
    """Keeps handles that are dear to make from one read to the next. Each has one user at a time."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[_Idle] = []
        self.call_once = lru_cache(MOST_ANSWERS)(_call)
        self.shared: WeakValueDictionary[object, Any] = WeakValueDictionary()
        """What several handles have in common, for as long as one of them is open."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process starts with nothing open."""
        return OpenFiles, ()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Within this block, decoders keep their handles here. At its end, all are closed."""
        token = _current.set(self)
        try:
            with _quiet_decoders():
                yield
        finally:
            _current.reset(token)
            with self._lock:
                idle, self._idle = self._idle, []
            for each in idle:
                each.closing.close()

    def lend[Handle](
        self, key: object, opener: Callable[[], AbstractContextManager[Handle]]
    ) -> AbstractContextManager[Handle]:
        """An idle handle of this key, or else a new one. An error closes it."""
        thread = threading.get_ident()
        with self._lock:
            if self._idle and self._idle[-1].key is key and self._idle[-1].thread == thread:  # as for most members
                return _Loan(self._idle.pop(), self._give_back)
            idle = self._take(key, thread)
            surplus = self._take_surplus(thread)
        for each in surplus:
            each.closing.close()
        closing = idle.closing if idle else ExitStack()
        handle = idle.handle if idle else closing.enter_context(opener())
        return _Loan(_Idle(key, thread, handle, closing), self._give_back)

    def _give_back(self, idle: _Idle) -> None:
        with self._lock:
            self._idle.append(idle)

    def _take(self, key: object, thread: int) -> _Idle | None:
        """The newest handle of this key. The thread's own comes first, since its decoder stands where it left off."""
        fitting = [(each.thread == thread, place) for place, each in enumerate(self._idle) if each.key == key]
        if not fitting:
            return None
        _, place = max(fitting)
        return self._idle.pop(place)

    def _take_surplus(self, thread: int) -> list[_Idle]:
        """The handles to close. A thread keeps two, for an image and its mask: more could be whole decoded files."""
        places = [place for place, each in enumerate(self._idle) if each.thread == thread][:-1]
        if not places and len(self._idle) > MOST_IDLE:
            places = [0]
        return [self._idle.pop(place) for place in reversed(places)]


_current: ContextVar[OpenFiles | None] = ContextVar("open_files", default=None)


def kept_open[Handle](
    key: object, opener: Callable[[], AbstractContextManager[Handle]]
) -> AbstractContextManager[Handle]:
    """What `opener` opens, or what it opened for this key earlier in the job."""
    files = _current.get()
    return files.lend(key, opener) if files else opener()


def shared[Handle](key: object, new: Handle) -> Handle:
    """The value that another thread of the job still holds under this key, or else the `new` one."""
    files = _current.get()
    return cast(Handle, files.shared.setdefault(key, new)) if files else new


def remembered[Function: Callable[..., Any]](function: Function) -> Function:
    """Makes a function of a file keep its last few answers until the job ends."""

    @wraps(function)
    def answer(*arguments: Hashable) -> Any:
        files = _current.get()
        return files.call_once(function, *arguments) if files else function(*arguments)

    return cast(Function, answer)


def _call(function: Callable[..., Any], *arguments: Hashable) -> Any:
    return function(*arguments)


@contextmanager
def _quiet_decoders() -> Iterator[None]:
    """Decoders remark on harmless things, such as private tags. What they say to other callers is left alone."""

    def is_for_others(record: logging.LogRecord) -> bool:
        callers = traceback.walk_stack(sys._getframe(1))
        return all(frame.f_globals.get("__package__") != __package__ for frame, _ in callers)

    logs = [logging.getLogger(name) for name in DECODER_LOGS]
    for log in logs:
        log.addFilter(is_for_others)
    try:
        yield
    finally:
        for log in logs:
            log.removeFilter(is_for_others)
