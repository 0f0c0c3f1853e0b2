"""Talks to the process in which onnxruntime runs, where a crash or an endless run is only an error."""

import atexit
import os
import pickle
import re
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from fuser import limits
from fuser.errors import RunError, RunTimeout

_lock = threading.Lock()
_workers: dict[object, Worker] = {}
"""By its kind and the process that started it, since a forked child must not share its parent's."""


class Worker:
    """One process that runs `worker.py`. Its sessions end with it."""

    def __init__(self, *command: str | Path) -> None:
        search_path = os.pathsep.join(map(os.path.abspath, sys.path))  # to find the same onnxruntime
        self._process = subprocess.Popen(
            command or [sys.executable, "-P", Path(__file__).with_name("worker.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            pipesize=2**20,
            env={"ORT_DISABLE_TELEMETRY": "1", **os.environ, "PYTHONPATH": search_path},
        )
        self._owner = os.getpid()
        self._unwanted: list[int] = []
        atexit.register(self.stop)

    @classmethod
    def current(cls, *command: str | Path) -> Worker:
        """The running worker, or a new one. A subclass may run another `command`."""
        with _lock:
            if (worker := _workers.get(key := (os.getpid(), command))) is None or not worker.is_alive:
                worker = _workers[key] = cls(*command)
            return worker

    @property
    def is_alive(self) -> bool:
        return self._owner == os.getpid() and self._process.poll() is None

    def call(self, function: str, *arguments: Any, seconds: float = limits.RUN_SECONDS) -> Any:
        """The result of a function of `worker.py`. Raises RunError if it fails, crashes or takes too long."""
        assert self._process.stdout is not None
        timer = threading.Timer(seconds, self._process.kill)
        with _lock:
            try:
                timer.start()
                self._send((function, arguments))
                succeeded, result = self._read(self._process.stdout)
            except EOFError, OSError, pickle.UnpicklingError:
                self.stop()
                timer.join(0.1)
                if not timer.is_alive():
                    raise RunTimeout(f"it was still running after {seconds:.0f} s") from None
                raise RunError(f"onnxruntime crashed ({_cause(self._process.returncode)})") from None
            except BaseException:  # Ctrl-C: the reply would otherwise answer the next request
                self.stop()
                raise
            finally:
                timer.cancel()
        if not succeeded:
            raise RunError(_readable(result))
        return result

    def close(self, key: int) -> None:
        """Free a session: now, or with the next request if the garbage collector calls during one."""
        self._unwanted.append(key)
        if self.is_alive and _lock.acquire(blocking=False):
            try:
                with suppress(OSError):
                    self._send()
            finally:
                _lock.release()

    def stop(self) -> None:
        if self._owner == os.getpid():
            self._process.kill()
            self._process.wait()

    def _send(self, *requests: tuple[str, tuple[Any, ...]]) -> None:
        assert self._process.stdin is not None
        closing = [("close", (self._unwanted.pop(),)) for _ in range(len(self._unwanted))]
        for request in (*closing, *requests):
            self._write(request, self._process.stdin)
        self._process.stdin.flush()

    def _write(self, request: object, pipe: IO[bytes]) -> None:
        pickle.dump(request, pipe, pickle.HIGHEST_PROTOCOL)

    def _read(self, pipe: IO[bytes]) -> Any:
        return pickle.load(pipe)


def _readable(message: str) -> str:
    return " ".join(re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", message).split())[:400]


def _cause(code: int) -> str:
    return f"exit code {code}" if code >= 0 else (signal.strsignal(-code) or "").lower()
