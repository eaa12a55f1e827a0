"""The names and signatures that callers probe, and what needs no ranks."""

import inspect
import operator
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import deep_ep
import deep_ep.utils.event
from deep_ep._unsupported import UnsupportedMethod

ROOT = Path(__file__).parents[2]
RECORDED = re.findall(r"^([\w.]+)\((.*)\)$", (Path(__file__).parent / "signatures.txt").read_text(), re.MULTILINE)


def is_unsupported(name):
    owner, _, method = name.rpartition(".")
    return bool(owner) and isinstance(inspect.getattr_static(getattr(deep_ep, owner), method), UnsupportedMethod)


@pytest.mark.parametrize(("name", "recorded"), RECORDED, ids=[name for name, _ in RECORDED])
def test_a_call_has_deep_eps_parameters_or_says_that_it_is_missing(name, recorded):
    function = operator.attrgetter(name)(deep_ep)
    if is_unsupported(name):
        with pytest.raises(NotImplementedError, match=name.rpartition(".")[2]):
            function(1, any_keyword=2)
        return
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    assert all(each.kind == each.POSITIONAL_OR_KEYWORD for each in parameters)
    wanted = recorded.split(", ") if recorded else []
    if wanted[:1] == ["*"]:
        assert set(wanted[1:]) <= {each.name for each in parameters}
    else:
        assert [str(each.replace(annotation=each.empty)) for each in parameters[: len(wanted)]] == wanted
        assert all(each.default is not each.empty for each in parameters[len(wanted) :])


@pytest.mark.parametrize(
    ("kind", "keyword"),
    [
        (deep_ep.Buffer, "enable_shrink"),
        (deep_ep.Buffer, "comm"),
        (deep_ep.ElasticBuffer, "num_cpu_bytes"),
        (deep_ep.EPBuffer, "lb_allocation_plan_or_num_bytes"),
    ],
)
def test_a_constructor_refuses_what_is_missing(kind, keyword):
    with pytest.raises(NotImplementedError, match=keyword):
        kind(None, **{keyword: 1})


def test_the_events_are_where_callers_import_them_from():
    for module in (deep_ep.utils, deep_ep.utils.event):
        assert (module.EventHandle, module.EventOverlap) == (deep_ep.EventHandle, deep_ep.EventOverlap)


def test_size_hints_are_stable_and_grow_with_the_rows():
    def hints(hidden_bytes):
        config = deep_ep.Buffer.get_dispatch_config(3)
        return config.get_nvl_buffer_size_hint(hidden_bytes, 3), config.get_rdma_buffer_size_hint(hidden_bytes, 3)

    assert hints(4096) == hints(4096)
    assert all(0 < small < large for small, large in zip(hints(4096), hints(8192), strict=True))


def test_importing_starts_neither_the_jvm_nor_cuda():
    program = "import deep_ep, torch; print(torch.cuda.is_initialized(), 'libjvm' in open('/proc/self/maps').read())"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True) == "False False\n"


def test_the_package_needs_the_ep4j_of_its_own_release():
    release = re.search(r"<version>(.*?)</version>", (ROOT / "pom.xml").read_text())[1].replace("-SNAPSHOT", ".dev0")
    project = (ROOT / "python-deep-ep/pyproject.toml").read_text()
    assert f'version = "{release}"' in project
    assert f'"ep4j=={release}"' in project
