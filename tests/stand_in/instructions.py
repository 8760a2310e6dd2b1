"""Turns one PTX instruction into a C++ statement.

Every register is a 64-bit word that holds raw bits. `get<T>` reads one as a type, and `put`
turns a value back into bits.
"""

import re

TYPES = {
    "pred": "bool",
    "f16": "_Float16",
    "f32": "float",
    "f64": "double",
    **{f"{kind}{bits}": f"uint{bits}_t" for kind in "bu" for bits in (8, 16, 32, 64)},
    **{f"s{bits}": f"int{bits}_t" for bits in (8, 16, 32, 64)},
}

# In these, a, b and c are the sources, T is their type, and `wide` is a 128-bit integer.
_EXPRESSIONS = {
    "mov": "a",
    "add": "a + b",
    "sub": "a - b",
    "mul": "a * b",
    "mad": "a * b + c",
    "fma": "std::fma(a, b, c)",
    "div": "divide(a, b)",
    "rem": "b ? a % b : a",
    "neg": "-a",
    "abs": "std::abs(a)",
    "min": "a != a || b < a ? b : a",
    "max": "a != a || b > a ? b : a",
    "and": "a & b",
    "or": "a | b",
    "xor": "a ^ b",
    "not": "sizeof(T) == 1 ? !a : ~a",
    "copysign": "std::copysign(b, a)",
    "sqrt": "std::sqrt(a)",
    "rsqrt": "1 / std::sqrt(a)",
    "rcp": "1 / a",
    "ex2": "std::exp2(a)",
    "lg2": "std::log2(a)",
    "sin": "std::sin(a)",
    "cos": "std::cos(a)",
    "popc": "__builtin_popcountll(a)",
    "clz": "a ? __builtin_clzll(a) - 64 + 8 * sizeof(T) : 8 * sizeof(T)",
}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_UNSIGNED_COMPARISONS = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
_TO_WHOLE = {"rni": "std::rint", "rzi": "std::trunc", "rmi": "std::floor", "rpi": "std::ceil"}
_ROUNDING = {"rz": "FE_TOWARDZERO", "rm": "FE_DOWNWARD", "rp": "FE_UPWARD"}
_ATOMICS = {
    **{name: _EXPRESSIONS[name] for name in ("add", "min", "max", "and", "or", "xor")},
    "exch": "b",
    "cas": "a == b ? c : a",
}


class Instruction:
    """`resolve` turns an operand's text into a C++ expression of 64 bits."""

    def __init__(self, text, resolve):
        opcode, _, rest = text.partition(" ")
        self.name, *self.modifiers = opcode.split(".")
        self.types = [TYPES[word] for word in self.modifiers if word in TYPES]
        self.operands = re.findall(r"\{[^}]*\}|\[[^\]]*\]|[^,\s]+", rest)
        self.resolve = resolve

    def translate(self):
        """Raises LookupError for what is not implemented."""
        if "cc" in self.modifiers:
            raise LookupError("carry flags")
        code = getattr(self, f"_{self.name}", self._arithmetic)()
        for word, mode in _ROUNDING.items():
            if word in self.modifiers:
                code = f"fesetround({mode}); FENCE; {code} FENCE; fesetround(FE_TONEAREST);"
        return f"{{ {code} }}"

    def _has(self, *words):
        return any(word in self.modifiers for word in words)

    def _read(self, *types, first=1):
        """Declares a, b, c... from the source operands. The last of `types` repeats."""
        code = f"using T = {types[0]};"
        for place, operand in enumerate(self.operands[first:]):
            kind = types[min(place, len(types) - 1)]
            code += f" auto {'abcd'[place]} = get<{kind}>({self.resolve(operand)});"
        return code

    def _write(self, expression, kind="T"):
        if self._has("sat") and kind != "T" and "int" in kind:
            raise LookupError("integer saturation")
        if self._has("sat"):
            expression = f"std::fmin(std::fmax({expression}, 0), 1)"
        return f" {self.resolve(self.operands[0])} = put<{kind}>({expression});"

    def _vector(self, operand):
        return [self.resolve(name) for name in re.findall(r"[^{},\s]+", operand)]

    def _pointer(self, operand):
        base, _, offset = operand.strip("[] ").partition("+")
        address = f"{self.resolve(base.strip())} + {offset or 0}"
        if self._has("shared"):
            address = f"shared + uint32_t({address})"
        code = f"auto* p = ({self.types[0]}*)({address});"
        if self._has("global"):
            known = "launch.owns(word(p)) || is_module_data(word(p))"
            code += f'if (!({known})) return "illegal address";'
        return code

    def _arithmetic(self):
        kind = self.types[0]
        if self._has("wide", "hi"):
            bits = int(re.search(r"\d+", kind)[0])
            result = kind.replace(str(bits), str(2 * bits)) if self._has("wide") else kind
            product = f"wide(a) * wide(b) >> {0 if self._has('wide') else bits}"
            total = {"mul": product, "mad": f"({product}) + c"}[self.name]
            return self._read(kind, kind, result) + self._write(total, result)
        return self._read(kind) + self._write(_EXPRESSIONS[self.name])

    def _mov(self):
        target, source = self.operands
        if "{" not in target + source:
            return self._arithmetic()
        parts = self._vector(target if "{" in target else source)
        bits = int(self.modifiers[-1][1:]) // len(parts)
        if "{" in target:
            code = f"auto a = {self.resolve(source)};"
            return code + "".join(f"{x} = a >> {k * bits};" for k, x in enumerate(parts))
        packed = " | ".join(f"word(uint{bits}_t({x})) << {k * bits}" for k, x in enumerate(parts))
        return self._write(packed, "word")

    def _shl(self):
        shifted = "b < 8 * sizeof(T) ? word(a) << b : 0"
        return self._read(self.types[0], "uint32_t") + self._write(shifted)

    def _shr(self):
        return self._read(self.types[0], "uint32_t") + self._write("wide(a) >> std::min(b, 64u)")

    def _shf(self):
        count = "(c & 31)" if self._has("wrap") else "std::min(c, 32u)"
        shift = f"<< {count} >> 32" if self._has("l") else f">> {count}"
        return self._read("uint32_t") + self._write(f"(word(b) << 32 | a) {shift}")

    def _bfe(self):
        field = "c ? T(word(a) << (8 * sizeof(T) - b - c)) >> (8 * sizeof(T) - c) : 0"
        return self._read(self.types[0], "uint8_t") + self._write(field)

    def _bfi(self):
        kind = self.types[0]
        mask = "T mask = ((wide(1) << d) - 1) << c;"
        inserted = self._write("b & ~mask | a << c & mask")
        return self._read(kind, kind, "uint8_t") + mask + inserted

    def _selp(self):
        return self._read(self.types[0], self.types[0], "bool") + self._write("c ? a : b")

    def _setp(self):
        if len(self.operands) != 3 or "|" in self.operands[0]:
            raise LookupError("combined predicates")
        name = _UNSIGNED_COMPARISONS.get(self.modifiers[0], self.modifiers[0])
        unordered = "(a != a || b != b)"
        if name in ("nan", "num"):
            test = unordered if name == "nan" else f"!{unordered}"
        else:
            prefix = f"{unordered} ||" if name.endswith("u") else f"!{unordered} &&"
            test = f"{prefix} a {_COMPARISONS[name[:2]]} b"
        return self._read(self.types[0]) + self._write(test, "bool")

    def _cvt(self):
        target, source = self.types
        value = next((f"{f}(double(a))" for word, f in _TO_WHOLE.items() if self._has(word)), "a")
        if "int" in target and "int" not in source:
            value = f"saturate<{target}>({value})"
        return self._read(source) + self._write(value, target)

    def _cvta(self):
        sign = "-" if self._has("to") else "+"
        return self._read("word") + self._write(f"a {sign} shared" if self._has("shared") else "a")

    def _ld(self):
        loads = (
            f"{register} = put<{self.types[0]}>(p[{k}]);"
            for k, register in enumerate(self._vector(self.operands[0]))
        )
        return self._pointer(self.operands[1]) + "".join(loads)

    def _st(self):
        stores = (
            f"p[{k}] = get<{self.types[0]}>({register});"
            for k, register in enumerate(self._vector(self.operands[1]))
        )
        return self._pointer(self.operands[0]) + "".join(stores)

    def _atom(self):
        # Threads take turns on one core, so a plain update is atomic.
        kind = self.types[0]
        (update,) = (code for word, code in _ATOMICS.items() if self._has(word))
        values = (
            f"{name} = get<T>({self.resolve(x)})"
            for name, x in zip("bc", self.operands[2:], strict=False)
        )
        code = f"using T = {kind}; {self._pointer(self.operands[1])}"
        return f"{code} T a = *p, {', '.join(values)}; *p = {update};" + self._write("a")

    def _red(self):
        self.operands.insert(0, "%discarded")
        return self._atom()

    def _membar(self):
        return ""
