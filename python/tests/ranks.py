"""Runs a test's function on several processes, which are the ranks of a gloo process group.

The processes are shared between tests, since starting them takes seconds. A failure replaces them all.
"""

import faulthandler
import multiprocessing
import multiprocessing.connection
import os
import pickle
import tempfile
import time
import traceback

import pytest
import torch
import torch.distributed as dist

GPU = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")]
DEVICES = ["cpu", pytest.param("cuda", marks=GPU)]

# Configs for three ranks.
ISLAND = {"timeout": "20s", "allow-shared-gpu": True}
HOSTS = {**ISLAND, "simulate.hosts": [2, 1], "path": "proxy"}
CLUSTERS = [pytest.param(ISLAND, id="island"), pytest.param(HOSTS, id="hosts")]


def needs_gpu(test):
    for mark in GPU:
        test = mark(test)
    return test


def _serve(rank, ranks, store, connection):
    faulthandler.enable()
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=ranks)
    while task := connection.recv_bytes():
        try:
            function, arguments, keywords = pickle.loads(task)
            reply = pickle.dumps((True, function(*arguments, **keywords)))
        except BaseException:
            reply = pickle.dumps((False, traceback.format_exc()))
        connection.send_bytes(reply)


class Ranks:
    def __init__(self, count):
        self.count = count
        self._processes = []

    def _start(self):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["torch", "pytest"])
        self._folder = tempfile.TemporaryDirectory()
        self._connections = []
        for rank in range(self.count):
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(rank, self.count, f"{self._folder.name}/store", theirs))
            process.start()
            theirs.close()
            self._processes.append(process)
            self._connections.append(ours)

    def run(self, function, *arguments, seconds=180, dying=(), **keywords):
        """Returns what a module-level function returns on each rank. The ranks in `dying` may end their processes."""
        if not self._processes:
            self._start()
        for connection in self._connections:
            connection.send_bytes(pickle.dumps((function, arguments, keywords)))
        deadline = time.monotonic() + seconds
        results, failures, waiting = [None] * self.count, [], list(self._connections)
        while waiting and (ready := multiprocessing.connection.wait(waiting, max(deadline - time.monotonic(), 0))):
            for connection in ready:
                rank = self._connections.index(connection)
                waiting.remove(connection)
                try:
                    passed, results[rank] = pickle.loads(connection.recv_bytes())
                except EOFError:
                    passed, results[rank] = rank in dying, "the process ended"
                if not passed:
                    failures.append(f"rank {rank}: {results[rank]}")
                    # The other ranks may be waiting for this one.
                    deadline = min(deadline, time.monotonic() + 1)
        failures += [f"rank {self._connections.index(connection)} did not finish" for connection in waiting]
        if failures or dying:
            self.stop()
        if failures:
            pytest.fail("\n".join(failures), pytrace=False)
        return results

    def stop(self):
        for process in self._processes:
            process.kill()
            process.join()
        if self._processes:
            self._folder.cleanup()
        self._processes = []
