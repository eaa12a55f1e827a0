"""Runs a generator in a process of its own, for tests that end processes or need one in which ep4j has not run."""

import multiprocessing
import os
import socket
import traceback

SECONDS = 60


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def _run(generator, arguments, connection, errors):
    os.dup2(os.open(errors, os.O_WRONLY | os.O_APPEND), 2)
    try:
        for value in generator(*arguments):
            connection.send(value)
            connection.recv()
    except Exception:
        traceback.print_exc()
        os._exit(1)


class Process:
    """The process pauses at each `yield` until the test resumes it."""

    def __init__(self, folder, generator, *arguments):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["torch", "pytest"])
        self._connection, theirs = context.Pipe()
        self._errors = folder / f"{id(self)}.stderr"
        self._errors.touch()
        self._process = context.Process(target=_run, args=(generator, arguments, theirs, self._errors))
        self._process.start()
        theirs.close()
        self.pid = self._process.pid

    def receive(self):
        """Waits for the next `yield`, and returns its value."""
        assert self._connection.poll(SECONDS), f"the process does not go on: {self.stderr()}"
        try:
            return self._connection.recv()
        except EOFError:
            raise AssertionError(f"the process ended with {self.wait()}: {self.stderr()}") from None

    def resume(self):
        self._connection.send(None)
        return self

    def wait(self):
        """Returns the exit code, or None if the process does not end."""
        self._process.join(SECONDS)
        return self._process.exitcode

    def stderr(self):
        return self._errors.read_text()

    def kill(self):
        self._process.kill()
        self._process.join()
