"""Single-threaded worker processes. One that dies costs only the geometry that it was working on.

They are plain subprocesses: forking is unsafe beside threads, `multiprocessing` would run the user's
script again, and its pools cannot say which task killed a worker.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from queue import SimpleQueue
from tempfile import TemporaryDirectory

from pyscf import lib

from aiida_msml.engine.potentials.failures import CRASHED
from aiida_msml.engine.potentials.quantum_chemistry.method import Label, Method, Request
from aiida_msml.engine.threads import thread_environment


class Worker:
    """Starts when it is first needed, and again after it has died."""

    def __init__(self, method: Method, environment: dict[str, str]) -> None:
        self._method, self._environment = method, environment
        self.process: subprocess.Popen[bytes] | None = None

    def attempt(self, request: Request) -> Label | str:
        messages: list[Method | Request] = [request]
        try:
            if self.process is None or self.process.poll() is not None:
                self.stop()
                messages.insert(0, self._method)
                self.process = subprocess.Popen(
                    [sys.executable, "-P", "-m", __name__],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    env=self._environment,
                )
            assert self.process.stdin and self.process.stdout
            self.process.stdin.write(b"".join(map(pickle.dumps, messages)))
            self.process.stdin.flush()
            outcome: Label | str = pickle.load(self.process.stdout)
        except OSError, EOFError, pickle.UnpicklingError:
            return f"{CRASHED}: the worker process ended with status {self.stop()}"
        return outcome

    def stop(self) -> int | None:
        process, self.process = self.process, None
        if process is None:
            return None
        with suppress(OSError), process:
            process.kill()
        return process.wait()


class WorkerPool:
    def __init__(self, method: Method, size: int) -> None:
        self._scratch = TemporaryDirectory(prefix="msml-", dir=lib.param.TMPDIR)
        environment = {
            **os.environ,
            **thread_environment(1),
            **dict.fromkeys(("TMPDIR", "PYSCF_TMPDIR"), self._scratch.name),
            "PYSCF_MAX_MEMORY": str(int(lib.param.MAX_MEMORY) // size),
            "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
        }
        self._workers = [Worker(method, environment) for _ in range(size)]
        self._idle: SimpleQueue[Worker] = SimpleQueue()
        for worker in self._workers:
            self._idle.put(worker)
        self._threads = ThreadPoolExecutor(size)

    def attempt_all(self, requests: Sequence[Request]) -> Iterator[tuple[int, Label | str]]:
        """Each request's index and outcome, as they finish."""
        indices = {self._threads.submit(self._attempt, request): i for i, request in enumerate(requests)}
        try:
            for finished in as_completed(indices):
                yield indices[finished], finished.result()
        finally:
            for future in indices:
                future.cancel()

    def _attempt(self, request: Request) -> Label | str:
        worker = self._idle.get()
        try:
            return worker.attempt(request)
        finally:
            self._idle.put(worker)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for worker in self._workers:
            if process := worker.process:
                process.kill()  # frees the thread that waits for it
        self._threads.shutdown()
        for worker in self._workers:
            worker.stop()
        self._scratch.cleanup()


def serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints must not mix with the replies
    with suppress(EOFError):
        method = pickle.load(sys.stdin.buffer)
        while True:
            pickle.dump(method.attempt(pickle.load(sys.stdin.buffer)), replies)
            replies.flush()


if __name__ == "__main__":
    serve()
