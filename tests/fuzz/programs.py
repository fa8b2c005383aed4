"""Seeded, well-typed Relay programs that always stop: closures, references, matches, recursion.

`random_program(seed)` gives the text. `@main` takes `INPUTS`, and gives an int32 and a vector.
All arithmetic is on integers, so two right answers are equal bit for bit.
"""

import itertools
import random
import re

import numpy as np

INT, BOOL, VECTOR = "int32", "bool", "Tensor[(3), int32]"
RAGGED = "Tensor[(?), int32]"
# Other types are tuples: (kind, *children). A function takes one argument.
INPUTS = {"x": INT, "y": INT, "c": BOOL, "v": VECTOR, "w": RAGGED, "xs": ("List", INT)}

HEADER = """#[version = "0.0.5"]
type Shape { Dot, Line(int32), Pair(Shape, Shape) }

def @repeat[A](%n: int32, %f: fn (A) -> A, %v: A) -> A {
  if (%n <= 0) { %v } else { @repeat(%n - 1, %f, %f(%v)) }
}

def @ping(%n: int32, %r: ref(int32)) -> int32 {
  if (%n <= 0) { ref_read(%r) } else { ref_write(%r, ref_read(%r) + %n); @pong(%n - 1, %r) }
}

def @pong(%n: int32, %r: ref(int32)) -> int32 {
  if (%n <= 0) { 7 } else { @ping(%n - 1, %r) * 2 }
}

def @walk(%s: Shape, %f: fn (int32) -> int32) -> int32 {
  match (%s) {
    Dot => 1,
    Line(%k) => %f(%k),
    Pair(%a, %b) => { let %l = @walk(%a, %f); if (%l < 3) { %l - @walk(%b, %f) } else { %l } },
  }
}
"""


def random_inputs(seed):
    rng = random.Random(seed)
    return {
        "x": rng.randint(-2, 5),
        "y": rng.randint(-2, 5),
        "c": rng.random() < 0.5,
        "v": np.array([rng.randint(-3, 3) for _ in range(3)], np.int32),
        "w": np.arange(rng.randint(0, 3), dtype=np.int32),
        "xs": [rng.randint(-3, 9) for _ in range(rng.randint(0, 3))],
    }


def random_program(seed):
    return _Generator(seed).program()


def spell(kind):
    match kind:
        case ("tuple", first, second):
            return f"({spell(first)}, {spell(second)})"
        case ("fn", parameter, result):
            return f"fn ({spell(parameter)}) -> {spell(result)}"
        case ("ref", contents):
            return f"ref({spell(contents)})"
        case (name, item):
            return f"{name}[{spell(item)}]"
    return kind


def _has(kind, head):
    return isinstance(kind, tuple) and (kind[0] == head or any(_has(k, head) for k in kind[1:]))


def _stores_function(kind):
    """Only `@main` itself sees such a value, so no function can call itself through a cell."""
    if not isinstance(kind, tuple):
        return False
    return (kind[0] == "ref" and _has(kind, "fn")) or any(map(_stores_function, kind[1:]))


class _Generator:
    def __init__(self, seed):
        self.rng, self.numbers = random.Random(seed), itertools.count()

    def name(self):
        return f"%v{next(self.numbers)}"

    def program(self):
        scope = [(f"%{name}", kind) for name, kind in INPUTS.items()]
        parameters = ", ".join(f"{name}: {spell(kind)}" for name, kind in scope)
        lines = [self.statement(scope, 3, top=True) for _ in range(self.rng.randint(4, 10))]
        total = self.name()
        lines.append(f"let {total} = ref(0);")
        for name, kind in scope[len(INPUTS) :]:
            if self.rng.random() < 0.7:
                seen = self.name()
                lines.append(f"let {seen}: int32 = {self.observe(name, kind)};")
                lines.append(f"ref_write({total}, ref_read({total}) * 3 + {seen});")
        lines.append(f"(ref_read({total}), {self.expression(VECTOR, scope, 2)})")
        body = "\n  ".join(lines)
        return f"{HEADER}\ndef @main({parameters}) {{\n  {body}\n}}\n"

    def kind(self, depth=2, top=False):
        choice = self.rng.choice
        if depth == 0 or self.rng.random() < 0.3:
            return choice([INT, INT, INT, INT, BOOL, VECTOR, RAGGED, RAGGED, "Shape", ("ref", INT)])
        head = choice(["tuple", "fn", "fn", "ref", "ref", "List", "Option"])
        count = 2 if head in ("tuple", "fn") else 1
        kind = (head, *(self.kind(depth - 1) for _ in range(count)))
        return kind if top or not _stores_function(kind) else INT

    def observe(self, value, kind):
        """An int32 that depends on the value."""
        a, b = self.name(), self.name()
        match kind:
            case "bool":
                return f"if ({value}) {{ 1 }} else {{ 2 }}"
            case "Shape":
                return f"@walk({value}, fn ({a}: int32) -> int32 {{ {a} + 1 }})"
            case ("tuple", first, second):
                left, right = self.observe(a, first), self.observe(b, second)
                return f"match ({value}) {{ ({a}, {b}) => ({left}) - ({right}) }}"
            case ("ref", contents):
                return f"{{ let {a} = ref_read({value}); {self.observe(a, contents)} }}"
            case ("fn", parameter, result):
                argument = self.make(parameter, [], 0)
                return f"{{ let {a} = {value}({argument}); {self.observe(a, result)} }}"
            case ("Option", item):
                return f"match ({value}) {{ Some({a}) => {self.observe(a, item)}, None => 5 }}"
            case ("List", item):
                step = f"{a} * 2 + ({self.observe(b, item)})"
                return f"@foldl(fn ({a}: int32, {b}: {spell(item)}) {{ {step} }}, 1, {value})"
        return value if kind == INT else f"sum({value})"

    def statement(self, scope, depth, top=False):
        """It adds what it binds to the scope."""
        cells = [(name, kind) for name, kind in scope if kind[0] == "ref"]
        roll = self.rng.random()
        if cells and roll < 0.35:
            name, kind = self.rng.choice(cells)
            write = f"ref_write({name}, {self.expression(kind[1], scope, depth - 1)})"
            if roll < 0.12:
                return f"if ({self.expression(BOOL, scope, 1)}) {{ {write} }} else {{ () }};"
            return f"{write};"
        name, kind = self.name(), self.kind(top=top)
        text = f"let {name}: {spell(kind)} = {self.expression(kind, scope, depth)};"
        scope.append((name, kind))
        return text

    def block(self, kind, scope, depth):
        scope = list(scope)
        count = self.rng.randint(0, 2) if depth > 0 else 0
        lines = [self.statement(scope, depth - 1) for _ in range(count)]
        return f"{{ {' '.join([*lines, self.expression(kind, scope, depth)])} }}"

    def function(self, parameters, result, scope, depth):
        bound = [(self.name(), kind) for kind in parameters]
        visible = [entry for entry in scope if not _stores_function(entry[1])]
        head = ", ".join(f"{name}: {spell(kind)}" for name, kind in bound)
        return f"fn ({head}) -> {spell(result)} {self.block(result, visible + bound, depth)}"

    def count(self, scope):
        return self.rng.choice(["0", "2", "3", f"floor_mod({self.expression(INT, scope, 1)}, 4)"])

    def expression(self, kind, scope, depth):
        roll = self.rng.random()
        if (depth <= 0 or roll < 0.4) and (options := self.uses(kind, scope, depth)):
            return self.rng.choice(options)()
        if depth > 0 and roll > 0.65 and not _stores_function(kind):
            return f"({self.control(kind, scope, depth - 1)})"
        return self.make(kind, scope, depth - 1)

    def uses(self, kind, scope, depth):
        options = []
        for name, found in scope:
            if found == kind:
                options.append(lambda name=name: name)
            elif found == ("ref", kind):
                options.append(lambda name=name: f"ref_read({name})")
            elif found[0] == "tuple" and kind in found[1:]:
                field = f"{name}.{found.index(kind) - 1}"
                options.append(lambda field=field: field)
            elif found[0] == "fn" and found[2] == kind and depth >= 0:
                options += [
                    lambda name=name, p=found[1]: f"{name}({self.expression(p, scope, depth - 1)})"
                ] * 3
        return options

    def control(self, kind, scope, depth):
        a, b, n = self.name(), self.name(), self.name()

        def sub(wanted):
            return self.expression(wanted, scope, depth)

        def arm(*bound):
            return self.block(kind, [*scope, *bound], depth)

        numbers = ("List", INT)
        match self.rng.randrange(8):
            case 0 | 1:
                return f"if ({sub(BOOL)}) {arm()} else {arm()}"
            case 2:
                arms = (
                    f"Cons({a}, Cons({b}, _)) => {arm((a, INT), (b, INT))}, "
                    f"Cons({n}, Nil) => {arm((n, INT))}, _ => {arm()}"
                )
                return f"match ({sub(numbers)}) {{ {arms} }}"
            case 3:
                item = self.kind(1)
                arms = (
                    f"(Some({a}), Line({b})) => {arm((a, item), (b, INT))}, "
                    f"(None, _) => {arm()}, (_, {n}) => {arm((n, 'Shape'))}"
                )
                return f"match (({sub(('Option', item))}, {sub('Shape')})) {{ {arms} }}"
            case 4:
                step = self.function([kind], kind, scope, depth)
                return f"@repeat({self.count(scope)}, {step}, {sub(kind)})"
            case 5:
                step = self.function([INT, kind], kind, scope, depth)
                return f"@foldr({step}, {sub(kind)}, {sub(numbers)})"
            case 6:
                visible = [entry for entry in scope if not _stores_function(entry[1])]
                step = self.block(kind, [*visible, (n, INT), (a, kind)], depth)
                body = f"if ({n} < {b}) {{ let {a}n = {step}; {b}f({n} + 1, {a}n) }} else {{ {a} }}"
                loop = f"fn ({n}: int32, {a}: {spell(kind)}) -> {spell(kind)} {{ {body} }}"
                return (
                    f"{{ let {b} = {self.count(scope)}; let {b}f = {loop}; {b}f(0, {sub(kind)}) }}"
                )
        return arm()

    def ragged(self, scope, depth):
        name, size = self.name(), self.rng.randint(0, 2)
        value = f'full(2, shape=[{size}], dtype="int32")'
        if depth >= 0:
            a, b = (self.expression(RAGGED, scope, depth) for _ in range(2))
            value = self.rng.choice(
                [
                    f"strided_slice(concatenate(({a}, {b})), begin=[0], end=[5], strides=[1])",
                    f'cast(reshape(argwhere({a} < 2), newshape=[-1]), dtype="int32")',
                    f'({a} + sum(shape_of({b}, dtype="int32")))',
                ]
            )
        return f"{{ let {name}: {RAGGED} = {value}; {name} }}"

    def make(self, kind, scope, depth):
        choice = self.rng.choice

        def sub(wanted):
            return self.expression(wanted, scope, depth)

        leaf = depth < 0
        match kind:
            case "int32" if leaf:
                return str(self.rng.randint(0, 5))
            case "int32" if self.rng.random() < 0.15:
                return f"@ping({self.count(scope)}, {sub(('ref', INT))})"
            case "int32" if self.rng.random() < 0.15:
                return f"@walk({sub('Shape')}, {sub(('fn', INT, INT))})"
            case "int32":
                return f"({sub(INT)} {choice('+-*')} {sub(INT)})"
            case "bool":
                return choice(["True", "False"]) if leaf else f"({sub(INT)} < {sub(INT)})"
            case "Shape" if leaf or self.rng.random() < 0.4:
                return choice(["Dot", f"Line({sub(INT)})"])
            case "Shape":
                return f"Pair({sub(kind)}, {sub(kind)})"
            case ("tuple", first, second):
                return f"({sub(first)}, {sub(second)})"
            case ("ref", contents):
                return f"ref({sub(contents)})"
            case ("fn", parameter, result):
                return f"({self.function([parameter], result, scope, depth)})"
            case ("List", item) if not leaf and self.rng.random() < 0.3:
                return f"@map({sub(('fn', INT, item))}, {sub(('List', INT))})"
            case (head, item):
                if leaf or self.rng.random() < 0.2:
                    name, empty = self.name(), "Nil" if head == "List" else "None"
                    return f"{{ let {name}: {spell(kind)} = {empty}; {name} }}"
                return f"Cons({sub(item)}, {sub(kind)})" if head == "List" else f"Some({sub(item)})"
        if kind == RAGGED:
            return self.ragged(scope, depth)
        if leaf:
            return f'full({choice("123")}, shape=[3], dtype="int32")'
        return f"({sub(VECTOR)} {choice('+*')} {sub(choice([VECTOR, INT]))})"


def in_floats(text):
    """The program with float64 for int32. Numbers in attributes, shapes and fields stay."""
    text = re.sub(
        r'sum\((shape_of\(.*?), dtype="int32"\)\)', r'cast(sum(\1)), dtype="int32")', text
    )
    text = re.sub(r"(?<![\w.\[\"-])(?<!\[\()\d+\b", r"\g<0>f64", text)
    return text.replace("int32", "float64")
