"""Processes in virtual time. Each is an asyncio event loop that can be paused or killed between callbacks."""

import asyncio
import contextvars
import traceback
from heapq import heappop, heappush
from itertools import count

_MOST_CALLBACKS = 60_000


class Spins(Exception):
    """Callbacks go on and on, and get nowhere."""


class Callback:
    __slots__ = ("args", "context", "function", "process")

    def __init__(self, process, function, args, context):
        self.process, self.function, self.args = process, function, args
        self.context = contextvars.copy_context() if context is None else context

    def cancel(self):
        self.function = None


class Scheduler:
    def __init__(self):
        self.now, self.errors = 0.0, []
        self._queue, self._order, self._left = [], count(), _MOST_CALLBACKS

    def add(self, when, callback):
        heappush(self._queue, (max(when, self.now), next(self._order), callback))
        return callback

    def run_until(self, end):
        queue, outer = self._queue, asyncio._get_running_loop()
        try:
            while queue and queue[0][0] <= end:
                self.now, _, callback = heappop(queue)
                process = callback.process
                if callback.function is None or process.dead:
                    continue
                if process.paused_until > self.now:
                    self.add(process.paused_until, callback)
                    continue
                self._left -= 1
                if not self._left:
                    raise Spins
                asyncio._set_running_loop(process)
                callback.context.run(callback.function, *callback.args)
            self.now = end
        finally:
            asyncio._set_running_loop(outer)


class Process(asyncio.AbstractEventLoop):
    """A dead one never runs another callback, so no `finally` block gets to tidy up."""

    def __init__(self, scheduler, name):
        self.scheduler, self.name = scheduler, name
        self.dead, self.paused_until = False, 0.0
        self._tasks = []

    def time(self):
        return self.scheduler.now

    def call_at(self, when, function, *args, context=None):
        return self.scheduler.add(when, Callback(self, function, args, context))

    def call_later(self, delay, function, *args, context=None):
        # As on a real clock, the shortest wait takes some time.
        return self.call_at(self.scheduler.now + max(delay, 1e-6), function, *args, context=context)

    def call_soon(self, function, *args, context=None):
        return self.scheduler.add(0.0, Callback(self, function, args, context))

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coroutine, **options):
        self._tasks.append(task := asyncio.Task(coroutine, loop=self, **options))
        return task

    def bury(self):
        """Once the history is over. Left to the collector, its coroutines would unwind inside another's."""
        self.dead = True
        for task in self._tasks:
            task.get_coro().close()

    def start(self, function, *args):
        """The coroutine is made only if this process lives to run it."""
        self.call_soon(lambda: self.create_task(function(*args)).add_done_callback(self._report))

    def _report(self, task):
        if not task.cancelled() and (error := task.exception()):
            self.scheduler.errors.append("".join(traceback.format_exception(error)))

    def get_debug(self):
        return False

    def is_running(self):
        return True

    def call_exception_handler(self, context):
        if not self.dead:
            self.scheduler.errors.append(f"{context['message']}: {context.get('exception')!r}")
