"""The C and Python APIs keep everything that public-api.txt records. EP4J_TEST_API_ADD=1 records additions."""

import dataclasses
import importlib
import inspect
import os
import re

import pytest
from programs import INCLUDE, TESTS, run

RECORD = TESTS / "public-api.txt"


def c_lines(folder):
    """Returns a line for each function, constant and field, and for the size of each struct."""
    source = folder / "layout.c"
    source.write_text("#include <ep4j.h>\n")
    header = " ".join(run(["cc", "-E", "-P", INCLUDE, source]).split())
    header = header[header.index("typedef int32_t ep4j_status") :]
    lines = re.findall(r"\bEP4J_\w+ = \w+", header)
    lines += re.findall(r"(?:const )?\w+\*? ep4j_\w+\([^;{]*\)", header)
    prints = []
    for struct, body in re.findall(r"struct (ep4j_\w+) {(.*?)}", header):
        prints.append(f'printf("{struct} has %zu bytes\\n", sizeof({struct}));')
        for field in map(str.strip, body.split(";")[:-1]):
            name = re.search(r"(\w+)(?:\[\d+]|\)\(.*)?$", field)[1]
            prints.append(f'printf("{struct} at %zu: {field}\\n", offsetof({struct}, {name}));')
    source.write_text(f"#include <ep4j.h>\n#include <stdio.h>\nint main(void) {{ {' '.join(prints)} }}\n")
    run(["cc", INCLUDE, source, "-o", folder / "layout"])
    return lines + run([folder / "layout"]).splitlines()


def python_lines(name, value):
    """Yields a line for each public name, base class and parameter."""
    yield name
    if inspect.ismodule(value):
        for member in value.__all__:
            yield from python_lines(f"{name}.{member}", getattr(value, member))
    elif inspect.isclass(value):
        yield from (f"{name} is a {base.__name__}" for base in value.__mro__[1:-1] if base.__name__[0] != "_")
        if dataclasses.is_dataclass(value):
            yield from (f"{name}.{field.name}" for field in dataclasses.fields(value) if field.name[0] != "_")
        for owner in (base for base in value.__mro__ if base.__module__.startswith("ep4j")):
            for member, found in (inspect.get_annotations(owner) | vars(owner)).items():
                if member[0] != "_" or (member == "__init__" and name == "ep4j.ExpertGroup"):
                    yield from python_lines(f"{name}.{member}", found if member in vars(owner) else None)
    elif inspect.isfunction(value):
        for position, parameter in enumerate(inspect.signature(value).parameters.values()):
            place = position if parameter.kind == parameter.POSITIONAL_OR_KEYWORD else "keyword"
            if parameter.name != "self":
                yield f"{name}({place}: {parameter.replace(annotation=parameter.empty)})"


def has_grown(line, lines):
    """A struct that starts with struct_size may grow. Its next field must not lie in an older size's padding."""
    size = re.fullmatch(r"(\w+) has (\d+) bytes", line)
    if not size or f"{size[1]} at 0: size_t struct_size" not in lines:
        return False
    return any(other.startswith(f"{size[1]} at {size[2]}: ") for other in lines)


def test_nothing_is_removed_and_every_addition_is_recorded(tmp_path):
    pytest.importorskip("transformers")
    lines = set(c_lines(tmp_path))
    for module in ("ep4j", "ep4j.transformers"):
        lines.update(python_lines(module, importlib.import_module(module)))
    recorded = set(RECORD.read_text().splitlines())
    assert not [line for line in recorded - lines if not has_grown(line, lines)]
    if os.environ.get("EP4J_TEST_API_ADD") == "1":
        recorded |= lines
        RECORD.write_text("".join(f"{line}\n" for line in sorted(recorded)))
    assert not lines - recorded
