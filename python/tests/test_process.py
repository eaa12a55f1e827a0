"""The promises of docs/embedding.md: signals, logging, exit, forks and environment variables."""

import contextlib
import ctypes
import faulthandler
import locale
import logging
import logging.handlers
import os
import resource
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from layers import inputs, open_group
from processes import SECONDS, Process, free_port
from ranks import DEVICES, HOSTS, ISLAND, needs_gpu

import ep4j

PACKAGE = Path(ep4j.__file__).parent
# Far above the promised second, so that a busy machine passes, and far below the groups' timeout.
PROMPT_SECONDS = 8


@pytest.fixture
def start(tmp_path):
    processes = []

    def start_process(generator, *arguments):
        processes.append(Process(tmp_path, generator, *arguments))
        return processes[-1]

    yield start_process
    for process in processes:
        process.kill()


def alone(**config):
    return ep4j.ExpertGroup(device="cpu", config={"ranks": 1, **config})


def one_of_two(rank, port, **config):
    config = {"rank": rank, "ranks": 2, "coordinator": f"127.0.0.1:{port}", "timeout": "20s", **config}
    return ep4j.ExpertGroup(device="cpu", config=config)


def can_listen(port):
    with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
        return True
    return False


# Signals


@contextlib.contextmanager
def signal_during_wait(number, handler):
    """Sends this process a signal once its main thread has stood still inside ep4j. The block must then end soon."""
    sent, ended = [], threading.Event()

    def send():
        previous = None
        while not sent and not ended.wait(0.15):
            frame = sys._current_frames()[threading.main_thread().ident]
            if (frame, frame.f_lasti) == previous and Path(frame.f_code.co_filename).parent == PACKAGE:
                sent.append(time.monotonic())
                os.kill(os.getpid(), number)
            previous = frame, frame.f_lasti

    sender = threading.Thread(target=send)
    previous_handler = signal.signal(number, handler)
    sender.start()
    try:
        yield
    finally:
        ended.set()
        sender.join()
        signal.signal(number, previous_handler)
    assert time.monotonic() - sent[0] < PROMPT_SECONDS


@contextlib.contextmanager
def ended_by_ctrl_c():
    with signal_during_wait(signal.SIGINT, signal.default_int_handler), pytest.raises(KeyboardInterrupt):
        yield


def dispatch(group, arguments):
    group.dispatch(*arguments)


def dispatch_views_and_check(group, arguments):
    batch = group.dispatch(*arguments, views=True)
    group.check()
    group.combine(batch.rows, batch)


def all_reduce_and_check(group, arguments):
    group.all_reduce(arguments.weights)
    group.check()


def interrupt_call(device, config, call):
    arguments = inputs(device, 4)
    with open_group(device, config) as group:
        # The first call of a kind may be slow without waiting for a peer.
        call(group, arguments)
        group.check()
        if group.rank == 0:
            with ended_by_ctrl_c():
                call(group, arguments)
            with pytest.raises(ep4j.GroupFailedError, match="interrupted"):
                group.check()
        dist.barrier()
        if group.rank != 0:
            with pytest.raises(ep4j.GroupFailedError) as failed:
                for _ in range(2):
                    call(group, arguments)
            assert (failed.value.kind, failed.value.culprits) == ("CLOSED", (0,))
        dist.barrier()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("config", "call"), [(ISLAND, dispatch), (HOSTS, dispatch_views_and_check), (ISLAND, all_reduce_and_check)]
)
def test_ctrl_c_ends_a_waiting_call_and_the_peers_are_told(three_ranks, device, config, call):
    three_ranks.run(interrupt_call, device, config, call)


def interrupt_open():
    port = free_port()
    with ended_by_ctrl_c():
        if dist.get_rank() == 2:
            ep4j.ExpertGroup(device="cpu", name="only on rank 2")
        else:
            # Rank 0 waits for a connection, and rank 1 for a coordinator.
            one_of_two(dist.get_rank(), port)
    deadline = time.monotonic() + PROMPT_SECONDS
    while not can_listen(port):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    with open_group("cpu", ISLAND) as group:
        assert group.all_reduce(torch.ones(1)).item() == 3


def test_ctrl_c_ends_an_open_and_frees_its_port(three_ranks):
    three_ranks.run(interrupt_open)


def set_flag_during_wait(flag):
    with open_group("cpu", ISLAND) as group:
        if group.rank == 0:
            with signal_during_wait(signal.SIGTERM, lambda *_: flag.touch()):
                return group.all_reduce(torch.ones(1)).item()
        while not flag.exists():
            time.sleep(0.02)
        return group.all_reduce(torch.ones(1)).item()


def test_a_sigterm_handler_runs_during_a_wait_and_the_call_goes_on(three_ranks, tmp_path):
    assert three_ranks.run(set_flag_during_wait, tmp_path / "flag") == [3, 3, 3]


def end_wait_from_handler(action, error, message):
    with open_group("cpu", ISLAND) as group:
        actions = {"exit": lambda: sys.exit("stopping"), "close": group.close, "call": group.barrier}
        if group.rank == 0:
            with signal_during_wait(signal.SIGTERM, lambda *_: actions[action]()), pytest.raises(error, match=message):
                group.barrier()
            with contextlib.suppress(ep4j.GroupFailedError):
                group.close()
        dist.barrier()


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        ("exit", SystemExit, "stopping"),
        ("close", ep4j.GroupFailedError, "closed during one of its calls"),
        ("call", ep4j.StateError, "set a flag"),
    ],
)
def test_a_sigterm_handler_can_end_a_wait(three_ranks, action, error, message):
    three_ranks.run(end_wait_from_handler, action, error, message)


def process_settings():
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    shared = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGRTMAX - 2, signal.SIGRTMAX - 3}
    others = sum(1 << number - 1 for number in signal.valid_signals() - shared)
    masks = [int(status[name], 16) & others for name in ("SigBlk", "SigIgn", "SigCgt")]
    return masks, locale.setlocale(locale.LC_ALL), resource.getrlimit(resource.RLIMIT_NOFILE)


def compare_settings():
    locale.setlocale(locale.LC_ALL, "C")
    os.environ["LC_ALL"] = "C.UTF-8"
    resource.setrlimit(resource.RLIMIT_NOFILE, (512, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    before = process_settings()
    with alone():
        yield before, process_settings()


def test_the_process_keeps_its_signals_locale_and_limits(start):
    process = start(compare_settings)
    before, after = process.receive()
    assert after == before
    os.kill(process.pid, signal.SIGTERM)
    assert process.wait() == -signal.SIGTERM


def switch_faulthandler_and_crash(enabled):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # Compiled Java code stops at a safepoint through SIGSEGV. These options make that happen all the time.
    os.environ["EP_JAVA_OPTS"] = "-XX:+UnlockDiagnosticVMOptions -XX:+SafepointALot -XX:GuaranteedSafepointInterval=1"
    if not enabled:
        faulthandler.enable()
    with alone() as group:
        for switch in [faulthandler.disable, faulthandler.enable] * 10 + [faulthandler.disable] * (not enabled):
            switch()
            for _ in range(10):
                group.metrics()
        yield group.all_reduce(torch.ones(1)).item()
        ctypes.string_at(0)


@pytest.mark.parametrize("enabled", [True, False])
def test_faulthandler_can_be_switched_at_any_time_and_gets_real_crashes(start, enabled):
    process = start(switch_faulthandler_and_crash, enabled)
    assert process.receive() == 1
    assert process.stderr() == ""
    assert process.resume().wait() == -signal.SIGSEGV
    if enabled:
        assert process.stderr().startswith("Fatal Python error: Segmentation fault")
        assert "in switch_faulthandler_and_crash" in process.stderr()
    else:
        assert process.stderr() == ""


# Logging and variables


def log_at_two_levels():
    handler = logging.handlers.BufferingHandler(10_000)
    logging.getLogger().addHandler(handler)
    for level in (logging.WARNING, logging.INFO):
        logging.getLogger("ep4j").setLevel(level)
        with alone() as group:
            yield [(record.name, record.levelno, record.getMessage()) for record in handler.buffer], group.plan.summary


def test_logs_go_to_logging_at_its_current_level(start):
    process = start(log_at_two_levels)
    assert process.receive()[0] == []
    records, summary = process.resume().receive()
    assert any((name, level) == ("ep4j", logging.INFO) and summary in message for name, level, message in records)
    assert process.stderr() == ""


def change_variable():
    with alone() as first:
        os.environ["EP4J_TIMEOUT"] = "77s"
        with alone() as second:
            del os.environ["EP4J_TIMEOUT"]
            with alone() as third:
                assert second.timeout == 77 != first.timeout == third.timeout


def test_an_open_sees_the_current_environment(one_rank):
    one_rank.run(change_variable)


def open_with_torch_variables(rank, port):
    os.environ.clear()
    os.environ.update(RANK=str(rank), WORLD_SIZE="2", MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    sums = []
    for prepare in (lambda: None, lambda: dist.init_process_group("gloo")):
        prepare()
        with ep4j.ExpertGroup(device="cpu", config={"simulate.hosts": [1, 1], "proxy.transport": "tcp"}) as group:
            sums.append(group.all_reduce(torch.tensor([group.rank + 1.0])).item())
    yield sums


def test_the_variables_of_torch_distributed_are_enough(start):
    port = free_port()
    processes = [start(open_with_torch_variables, rank, port) for rank in range(2)]
    assert [process.receive() for process in processes] == [[3, 3], [3, 3]]


# Exit

# Rank 0 exits with a put on its way, and while a daemon thread waits in another group.
NEVER_CLOSES = """
import sys, threading, ep4j
def open_group(name):
    config = {"rank": 0, "ranks": 2, "coordinator": sys.argv[1], "simulate.hosts": [1, 1], "proxy.transport": "tcp"}
    return ep4j.ExpertGroup(device="cpu", config=config, name=name, channel_bytes=1 << 24)
group, other = open_group("first"), open_group("second")
threading.Thread(target=other.barrier, daemon=True).start()
window = group.window().fill_(7)
group.channel(1).put(0, 0, len(window))
group.channel(1).signal()
"""


NEVER_CLOSES_ON_GPU = """
import torch, ep4j
group = ep4j.ExpertGroup(experts=2, top_k=1, hidden=64, max_tokens=4, device="cuda")
x = torch.ones(4, 64, dtype=torch.bfloat16, device="cuda")
batch = group.dispatch(x, torch.zeros(4, 1, dtype=torch.int64, device="cuda"), views=True)
y = group.combine(batch.rows, batch)
"""


def run_script(script, *arguments, folder=None, **variables):
    """Returns the output of a script, which must succeed."""
    variables = os.environ | {"PYTHONPATH": str(PACKAGE.parent)} | variables
    command = [sys.executable, "-c", script, *arguments]
    ended = subprocess.run(command, env=variables, cwd=folder, capture_output=True, text=True, timeout=SECONDS)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout + ended.stderr


def never_close(coordinator):
    sys.argv[1:] = [coordinator]
    exec(NEVER_CLOSES)
    yield from ()


def outlive_peer(coordinator):
    config = {"rank": 1, "ranks": 2, "coordinator": coordinator, "simulate.hosts": [1, 1], "proxy.transport": "tcp"}
    spec = {"device": "cpu", "config": config, "channel_bytes": 1 << 24}
    with ep4j.ExpertGroup(name="first", **spec) as group, ep4j.ExpertGroup(name="second", **spec):
        yield
        group.channel(0).wait()
        assert (group.window() == 7).all()
        group.check()
        with pytest.raises(ep4j.GroupFailedError) as failed:
            group.barrier()
        yield failed.value.kind, failed.value.culprits


@pytest.mark.parametrize("program", ["script", "multiprocessing worker"])
def test_exiting_without_close_is_clean(start, tmp_path, program):
    coordinator = f"127.0.0.1:{free_port()}"
    peer = start(outlive_peer, coordinator)
    if program == "script":
        folder = tmp_path / "empty"
        folder.mkdir()
        assert run_script(NEVER_CLOSES, coordinator, folder=folder, HOME=str(folder), TMPDIR=str(folder)) == ""
        assert list(folder.iterdir()) == []
    else:
        worker = start(never_close, coordinator)
        assert (worker.wait(), worker.stderr()) == (0, "")
    peer.receive()
    assert peer.resume().receive() == ("CLOSED", (0,))


@needs_gpu
def test_exiting_without_close_is_clean_on_a_gpu():
    assert "ep4j" not in run_script(NEVER_CLOSES_ON_GPU)


def list_shared_memory():
    with open_group("cpu", HOSTS):
        mappings = [line.split(maxsplit=5) for line in Path("/proc/self/maps").read_text().splitlines()]
    return {fields[5] for fields in mappings if fields[1] == "rw-s" and "ep4j" in fields[-1]}


def test_shared_memory_has_no_file_that_could_outlive_the_process(three_ranks):
    for names in three_ranks.run(list_shared_memory):
        assert names
        assert all(name.endswith("(deleted)") for name in names)


# Forks


def descriptors(pid="self"):
    """Returns what a process's descriptors for sockets and shared memory refer to."""
    targets = set()
    for path in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            targets.add(os.readlink(path))
    return {target for target in targets if target.startswith(("socket:", "/memfd:"))}


def start_children(port, config):
    before = descriptors()
    group = one_of_two(0, port, **config)
    opened = descriptors() - before
    if (forked := os.fork()) == 0:
        time.sleep(SECONDS)
        os._exit(0)
    # Unlike fork, posix_spawn runs no handlers.
    spawned = os.posix_spawn(sys.executable, [sys.executable, "-c", f"import time; time.sleep({SECONDS})"], os.environ)
    group.barrier()
    yield opened, (forked, spawned)


def wait_for_peer(port, config):
    with one_of_two(1, port, **config) as group:
        group.barrier()
        yield
        started = time.monotonic()
        with pytest.raises(ep4j.GroupFailedError) as failed:
            group.barrier()
        yield failed.value.kind, failed.value.culprits, time.monotonic() - started < PROMPT_SECONDS


@pytest.mark.parametrize("config", [{}, {"simulate.hosts": [1, 1], "proxy.transport": "tcp"}], ids=["island", "tcp"])
def test_children_neither_hide_their_parents_death_nor_hold_its_ports(start, config):
    port = free_port()
    parent, peer = start(start_children, port, config), start(wait_for_peer, port, config)
    opened, children = parent.receive()
    try:
        peer.receive()
        parent.kill()
        assert peer.resume().receive() == ("DIED", (0,), True)
        assert can_listen(port)
        assert any(target.startswith("socket:") for target in opened)
        assert [descriptors(child) & opened for child in children] == [set(), set()]
    finally:
        for child in children:
            os.kill(child, signal.SIGKILL)


def call_in_forked_child():
    arguments = inputs("cpu", 4)
    with open_group("cpu", HOSTS) as group:
        if (child := os.fork()) == 0:
            status = 1
            try:
                for call in (lambda: group.dispatch(*arguments), group.barrier, group.close, alone):
                    with pytest.raises(ep4j.StateError, match=r"forked.*spawn") as refused:
                        call()
                    assert refused.value.code == "FORKED"
                status = 0
            finally:
                # Unlike os._exit, this runs the exit handler that closes a process's groups.
                ctypes.CDLL(None).exit(status)
        assert os.waitpid(child, 0)[1] == 0
        loader = torch.utils.data.DataLoader([1.0], num_workers=1, multiprocessing_context="fork")
        return group.all_reduce(next(iter(loader)).float()).item()


def test_a_forked_child_gets_a_clear_error_and_leaves_its_parents_group_alone(three_ranks):
    assert three_ranks.run(call_in_forked_child) == [3, 3, 3]
