"""Runs the PTX that NVIDIA's compilers make, by translating it to C++.

So the code that the stand-in runs is the GPU's build of a kernel, with its real parameter layout,
and not the CPU runner's. A thread that reaches an instruction which is not implemented fails.
"""

import ctypes
import functools
import itertools
import json
import re
import subprocess
import tempfile
from pathlib import Path

from tests.stand_in.instructions import Instruction

_VARIABLE = re.compile(
    r"\.(?P<space>param|local|shared|const|global)\s+(?:\.align\s+(?P<align>\d+)\s+)?"
    r"\.[a-z](?P<bits>\d+)\s+(?:\.ptr[\w. ]*?\s\d+\s+)?(?P<name>[\w$]+)(?:\[(?P<count>\d*)\])?"
    r"(?:\s*=\s*\{?(?P<values>[^;}]*))?"
)
_SPECIAL = {"tid": "t.tid", "ctaid": "ctaid", "ntid": "launch.ntid", "nctaid": "launch.nctaid"}


def _size(variable):
    return int(variable["bits"]) // 8 * int(variable["count"] or variable["count"] is None)


class Kernel:
    """One `.entry` of a PTX module."""

    def __init__(self, ptx, name):
        ptx = re.sub(r"//.*|^\s*\.(loc|file)\s.*", "", ptx, flags=re.MULTILINE)
        entry = re.search(rf"\.entry\s+{re.escape(name)}\s*\(([^)]*)\)[^{{]*\{{", ptx)
        if entry is None:
            raise LookupError(f"no kernel {name}")
        self.name = name
        self._body = _up_to_closing_brace(ptx[entry.end() :])
        self._symbols, self._registers, self._definitions = {}, {}, []
        self._bytes = {"param": 0, "local": 0, "shared": 0}
        # Where each parameter lies in the block of bytes that `run` takes, as (offset, size).
        self.parameters = [(self._place(v), _size(v)) for v in _VARIABLE.finditer(entry[1])]
        self._declare(ptx)

    def run(self, grid, block, shared_bytes, parameters, memory):
        """`memory` lists the (start, size) of all global memory that the kernel may touch."""
        words = [*grid, *block, shared_bytes, len(memory), *itertools.chain(*memory)]
        launch = (ctypes.c_uint64 * len(words))(*words)
        failure = self._native(launch, ctypes.create_string_buffer(parameters))
        if failure:
            raise RuntimeError(f"{self.name}: {failure.decode()}")

    def _place(self, variable):
        space, alignment = variable["space"], int(variable["align"] or int(variable["bits"]) // 8)
        offset = -(-self._bytes[space] // alignment) * alignment
        self._bytes[space] = offset + _size(variable)
        base = {"param": "parameters", "local": "word(t.local)", "shared": "word(0)"}[space]
        self._symbols[variable["name"]] = f"({base} + {offset})"
        return offset

    def _declare(self, ptx):
        variables = [v for v in _VARIABLE.finditer(ptx) if v["space"] in ("const", "global")]
        for variable in variables:
            values = variable["values"] or ""
            if variable["name"] in self._body and re.fullmatch(r"[-\d,\s]*", values):
                name, count = f"data{len(self._definitions)}", variable["count"] or 1
                self._definitions.append(
                    f"alignas(16) static uint{variable['bits']}_t {name}[{count}] = {{{values}}};"
                )
                self._symbols[variable["name"]] = f"word({name})"
        shared = [v for v in _VARIABLE.finditer(ptx) if v["space"] == "shared"]
        local = [v for v in _VARIABLE.finditer(self._body) if v["space"] == "local"]
        # Dynamic shared memory, which has no size, goes last.
        for variable in sorted(shared + local, key=_size, reverse=True):
            self._place(variable)

    def _resolve(self, operand):
        if operand in self._symbols:
            return self._symbols[operand]
        if special := re.fullmatch(r"%(n?tid|n?ctaid)\.([xyz])", operand):
            return f"{_SPECIAL[special[1]]}[{'xyz'.index(special[2])}]"
        if operand == "%dynamic_smem_size":
            return "launch.dynamic_smem_size"
        if re.fullmatch(r"0[fd][0-9A-F]+", operand, re.IGNORECASE):
            return f"word(0x{operand[2:]})"
        if re.fullmatch(r"-?(\d+|0x[0-9a-f]+)U?", operand, re.IGNORECASE):
            return f"word({operand.rstrip('U')}ull)"
        if operand == "%discarded" or re.sub(r"\d+$", "", operand) in self._register_names:
            return f"t.r[{self._registers.setdefault(operand, len(self._registers))}]"
        raise LookupError(operand)

    @functools.cached_property
    def _register_names(self):
        declared = " ".join(re.findall(r"\.reg\s*\.\w+\s+([^;]*);", self._body))
        return {re.sub(r"\d+$", "", name) for name in re.findall(r"[%\w]+", declared)}

    def _statements(self):
        """Yields C++ for the body, with a `case` after each barrier."""
        barriers = 0
        for text in self._body.split(";"):
            text = " ".join(text.split())
            while prefix := re.match(r"[{} ]+|([\w$]+):(?!:)", text):
                if prefix[1]:
                    yield f"{prefix[1]}:;"
                text = text[prefix.end() :]
            if not text or text.startswith("."):
                continue
            if guard := re.match(r"@(!?)(\S+) ", text):
                yield f"if ({guard[1]}{self._resolve(guard[2])})"
                text = text[guard.end() :]
            if text.startswith("bra"):
                yield f"goto {text.split()[-1]};"
            elif text in ("ret", "exit"):
                yield "{ t.resume = kExited; return nullptr; }"
            elif re.fullmatch(r"bar(rier)?\.sync 0", text):
                barriers += 1
                yield f"{{ t.resume = {barriers}; return nullptr; case {barriers}:; }}"
            else:
                try:
                    yield Instruction(text, self._resolve).translate()
                except (LookupError, ValueError):
                    yield f"return {json.dumps(f'`{text}` is not implemented')};"

    @functools.cached_property
    def _native(self):
        body = "\n".join(self._statements())
        tables = [f"p - word(data{n}) < sizeof data{n}" for n in range(len(self._definitions))]
        source = f"""
#define LOCAL_BYTES {self._bytes["local"]}
#define SHARED_BYTES {self._bytes["shared"]}
#define REGISTERS {len(self._registers)}
#include "ptx_runtime.h"
{"".join(self._definitions)}
static bool is_module_data(word p) {{ return {" || ".join(tables) or "false"}; }}
static const char* advance(Thread& t, const word* ctaid, const Launch& launch, word parameters,
                           word shared) {{
  switch (t.resume) {{ case 0:; {body} }}
  t.resume = kExited;
  return nullptr;
}}"""
        flags = "-std=c++17 -O1 -w -shared -fPIC -fwrapv -fno-strict-aliasing -ffp-contract=off"
        with tempfile.TemporaryDirectory() as folder:
            library = f"{folder}/kernel.so"
            command = ["c++", *flags.split(), f"-I{Path(__file__).parent}", "-xc++", "-"]
            subprocess.run([*command, "-o", library], input=source, text=True, check=True)
            run = ctypes.CDLL(library).run
        run.restype = ctypes.c_char_p
        return run


def _up_to_closing_brace(text):
    depth = 0
    for brace in re.finditer(r"[{}]", text):
        depth += 1 if brace[0] == "{" else -1
        if depth < 0:
            return text[: brace.start()]
    raise ValueError("unbalanced braces")
