"""Channels inside a caller's kernel. device_header/cases.cu has the cases, which run on CPU ranks and on a GPU."""

import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from programs import BUNDLE, EXAMPLES, INCLUDE, LINK, TESTS, WARNINGS, free_address, run, start_and_wait

CASES = TESTS / "device_header/cases.cu"
EXAMPLE = EXAMPLES / "all_gather.cu"

NVCC = shutil.which("nvcc") or shutil.which("nvcc", path=os.environ.get("CUDA_HOME", "/usr/local/cuda") + "/bin")
HAS_GPU = bool(shutil.which("nvidia-smi")) and subprocess.run(["nvidia-smi", "-L"], capture_output=True).returncode == 0
NEEDS_GPU = [pytest.mark.gpu, pytest.mark.skipif(not (HAS_GPU and NVCC), reason="needs a GPU and nvcc")]

ALL_GATHERS = ["all_gather_by_threads", "all_gather_by_warps", "all_gather_by_blocks"]
EVERYWHERE = [*ALL_GATHERS, "flush", "with_host_calls", "silent_peer", "abort"]
BAD_CALLS = [
    "negative_peer",
    "peer_past_the_last",
    "destination_past_the_end",
    "source_past_the_end",
    "negative_offset",
    "negative_size",
    "overflowing_size",
    "overlap",
    "other_layout",
]

# For each kind of group: its ranks, its config, what its plan must say, and its cases.
GROUPS = {
    "one-island": (3, [], "in 1 island", [*EVERYWHERE, "late_peer", *BAD_CALLS]),
    "1+1-tcp": (2, ["simulate.hosts=1,1", "proxy.transport=tcp"], "network tcp", [*EVERYWHERE, BAD_CALLS[2]]),
    "2+1-shm-tiny-outbox": (
        3,
        ["simulate.hosts=2,1", "proxy.transport=shm", "proxy.outbox-entries=3", "proxy.queue-depth=2"],
        "network shm",
        EVERYWHERE,
    ),
}


def run_cases(command, cases):
    """Returns the output and the cases that did not pass. A failure ends the program, so the rest get a new process."""
    output, failed = "", []
    while cases and len(failed) < 3:
        result = start_and_wait([*command, *cases])
        output += f"{result.stdout}ended with {result.returncode}\n"
        passed = sum(line.startswith("passed ") for line in result.stdout.splitlines())
        if result.returncode != 0 or passed < len(cases):
            failed.append(cases[passed] if passed < len(cases) else "the exit")
        cases = cases[passed + 1 :]
    return output, failed


def build_with_nvcc(source, program, *flags):
    link = [f"-L{BUNDLE}/lib", "-lep4j", f"-Xlinker=-rpath={BUNDLE}/lib"]
    run([NVCC, "-std=c++17", *flags, INCLUDE, source, *link, "-o", program])
    return program


@pytest.fixture(scope="module")
def cpu_cases(tmp_path_factory):
    program = tmp_path_factory.mktemp("cpu") / "cases"
    flags = ["-std=c++17", "-O1", "-pthread", *WARNINGS, "-fsanitize=alignment", "-fno-sanitize-recover"]
    run(["g++", *flags, INCLUDE, "-xc++", CASES, *LINK, "-o", program])
    return program


@pytest.fixture(scope="module")
def gpu_programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpu")
    with ThreadPoolExecutor() as pool:
        builds = [pool.submit(build_with_nvcc, file, folder / file.stem, "-arch=native") for file in (CASES, EXAMPLE)]
    return [build.result() for build in builds]


@pytest.mark.parametrize("group", GROUPS)
@pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=NEEDS_GPU)])
def test_the_same_kernels_work_in_every_kind_of_group(device, group, request):
    ranks, config, plan, cases = GROUPS[group]
    if device == "cpu":
        program = request.getfixturevalue("cpu_cases")
    else:
        program, _ = request.getfixturevalue("gpu_programs")
        config, cases = [*config, "device-index=0", "allow-shared-gpu=true", "timeout=5s"], [*cases, "close_waits"]
    output, failed = run_cases([program, ranks, *config], cases)
    print(output)
    assert not failed
    assert sum(line.startswith("path ") and plan in line for line in output.splitlines()) == len(cases)


@pytest.mark.parametrize(
    ("hosts", "plan"),
    [pytest.param("2", "in 1 island", marks=NEEDS_GPU), pytest.param("1,1", "on 2 hosts", marks=NEEDS_GPU)],
)
def test_the_example_runs_as_two_processes(hosts, plan, gpu_programs):
    coordinator = free_address()

    def run_rank(rank):
        job = {"EP4J_RANK": str(rank), "EP4J_RANKS": "2", "EP4J_COORDINATOR": coordinator, "EP4J_SIMULATE_HOSTS": hosts}
        limits = {"EP4J_TIMEOUT": "5s", "EP4J_RENDEZVOUS_TIMEOUT": "30s"}
        return start_and_wait([gpu_programs[1]], **job, **limits, EP4J_DEVICE_INDEX="0", EP4J_ALLOW_SHARED_GPU="true")

    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(run_rank, range(2)))
    for rank, result in enumerate(results):
        print(f"{result.stdout}rank {rank} ended with {result.returncode}")
    for rank, result in enumerate(results):
        assert result.returncode == 0
        assert f"rank {rank} gathered the parts of 2 ranks" in result.stdout
        assert plan in result.stdout


@pytest.mark.skipif(not NVCC, reason="needs nvcc")
@pytest.mark.parametrize("source", [CASES, EXAMPLE], ids=lambda source: source.name)
def test_kernels_build_for_the_oldest_gpu_without_a_warning(source, tmp_path):
    strict = ["-Werror=all-warnings", "-Xcompiler=-Wall,-Wextra,-Werror"]
    assert build_with_nvcc(source, tmp_path / source.stem, "-arch=sm_80", *strict).is_file()
