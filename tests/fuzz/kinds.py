"""The kinds of program, and what is checked of each."""

import random
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
import op_examples
from gradient_support import check_gradient, check_values, runner
from relay_programs import read

import xrelay
from fuzz import programs
from fuzz.chains import random_operators
from fuzz.graphs import in_float64, random_graph
from fuzz.judging import Judge, Noise, as_list, assert_close
from fuzz.layers import random_decoder, random_layers, random_loop
from fuzz.networks import random_network, random_target
from fuzz.stages import REACHED, Disagreement, Subject, reloaded
from xrelay.dialects import functions
from xrelay.dialects.ir.types import symbols_in
from xrelay.dialects.ir.verify import verify
from xrelay.files import read_program


class Kind(NamedTuple):
    check: Callable[[int], None]
    share: float
    """Of a hundred programs in the mix."""
    needs: tuple[str, ...]
    """Packages or commands."""

    def missing(self):
        return ", ".join(x for x in self.needs if not find_spec(x) and not shutil.which(x))


KINDS = {}
EXAMPLES = [
    (definition, example)
    for name, (definition, example) in sorted(op_examples.EXAMPLES.items())
    if not (example.error or definition.stateful)
    and "string" not in f"{example.operands}{example.results}"
    and not name.startswith("annotation.compiler")  # one without its partner is no valid program
]


def kind(share, *needs):
    def register(check):
        KINDS[check.__name__.removeprefix("check_")] = Kind(check, share, needs)
        return check

    return register


def onnx_graph(seed):
    model, trials = random_graph(seed)
    subject = Subject(xrelay.load(model), [inputs for inputs, _ in trials], seed, is_exact=True)
    with subject.stage("ONNX import"):
        shapes = xrelay.shape_function(subject.module)
        for ours, (inputs, expected) in zip(subject.tame, trials):
            assert_close(ours.expected, expected)
            predicted = shapes(*(array.shape for array in inputs.values()))
            for shape, array in zip(predicted, expected, strict=True):
                assert all(a in (None, b) for a, b in zip(shape, array.shape, strict=True))
    return subject


def operator_chain(seed):
    text, inputs = random_operators(seed)
    module = read_program(f'#[version = "0.0.5"]\n{text}', f"seed {seed}")
    return Subject(module, [inputs], seed, is_exact=True)


def network(seed, **options):
    module, inputs, is_quantized = random_network(seed, **options)
    return Subject(module, inputs, seed, is_exact=not is_quantized)


def large_layers(seed):
    return Subject(*random_layers(seed), seed)


def loop(seed):
    subject = Subject(*random_loop(seed), seed)
    with subject.stage("tail-calls-to-loops", lasts=True):
        xrelay.apply(subject.module, "tail-calls-to-loops")
        subject.interpret()
    return subject


def op_example(seed):
    """An example from an op's definition, with other sizes, and perhaps with another dtype."""
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    while True:
        definition, example = rng.choice(EXAMPLES)
        dtype = rng.choice(["f16", "bf16", "f64", "i8", "u8", "i16", "i64"])
        variants = [*op_examples.with_other_dtypes(definition, example, [dtype] * rng.randrange(2))]
        example, module = rng.choice(
            variants or [(example, op_examples.build(definition, example))]
        )
        main = functions.get_function(module)
        symbols, trials = sorted(symbols_in(functions.declared_types(main))), []
        for _ in range(20):
            sizes = {name: rng.choice([0, 1, 1, 2, 3, 4, 6, 8, 9, 17]) for name in symbols}
            with suppress(xrelay.Error, ValueError):
                arrays = op_examples.random_inputs(module, example, sizes, numbers)
                xrelay.interpret(module, *arrays)
                trials.append({f"x{at}": array for at, array in enumerate(arrays)})
            if len(trials) == 2:
                functions.name_inputs(main, list(trials[0]))
                return Subject(module, trials, seed, steps=[definition.name])


def any_tensor_code(seed):
    sources = (onnx_graph, onnx_graph, operator_chain, network, large_layers, loop, op_example)
    return random.Random(f"source {seed}").choice(sources)(seed)


def check_with_export(subject):
    subject.everything()
    if subject.random.random() < 0.3:
        subject.exported()


@kind(30)
def check_onnx(seed):
    check_with_export(onnx_graph(seed))


@kind(20)
def check_operators(seed):
    subject = operator_chain(seed)
    subject.exported()
    subject.everything()


@kind(15)
def check_examples(seed):
    check_with_export(op_example(seed))


@kind(4)
def check_relay(seed):
    module = read_program(programs.random_program(seed), f"seed {seed}")
    inputs = [programs.random_inputs(3 * seed + trial) for trial in range(3)]
    Subject(module, inputs, seed, is_exact=True).everything()


@kind(3)
def check_networks(seed):
    check_with_export(network(seed))


@kind(3)
def check_layers(seed):
    subject = large_layers(seed)
    subject.native(elsewhere=0.4)
    if subject.random.random() < 0.3:
        subject.transform()
        subject.exported()


@kind(1)
def check_loops(seed):
    check_with_export(loop(seed))


@kind(4)
def check_legalize(seed):
    subject, rng = network(seed), random.Random(seed)
    module = subject.module
    targets = [random_target(module, rng, name) for name in "ab"[: rng.choice([1, 1, 2])]]
    with subject.stage("legalize"):
        xrelay.apply(module, "legalize", targets)
        verify(module)
        xrelay.apply(again := module.clone(), "legalize", targets)
        assert xrelay.structurally_equal(again, module), "a second legalize changes the module"
        xrelay.partition(module, targets)
        subject.interpret()


def check_some_more(subject):
    subject.random.choice([subject.native, subject.transform, subject.exported])()


@kind(3)
def check_mixed(seed):
    subject = any_tensor_code(seed)
    dtype, sums = (
        subject.random.choice(x) for x in (["float16", "bfloat16"], ["", " accumulate=float32"])
    )
    name = f"simplify,to-mixed-precision{{dtype={dtype}{sums}}}"
    check_some_more(subject.lossy(name, lambda module: xrelay.apply(module, name), Noise(dtype)))


def to_integers(subject):
    name = "fake-quantization-to-integer"
    return subject.lossy(name, lambda module: xrelay.apply(module, name), Noise(steps=1))


@kind(2)
def check_integers(seed):
    check_some_more(to_integers(network(seed, stored=("int8", "uint8"))))


@kind(2)
def check_quantize(seed):
    rng = random.Random(f"source {seed}")
    source = rng.choice([onnx_graph, partial(network, stored=[None])])
    while True:
        subject = source(rng.getrandbits(32))
        ops = list(random_target(subject.module, rng, "q").ops)
        quantize = partial(
            xrelay.quantize,
            calibration=[trial.inputs for trial in subject.tame],
            target=rng.choice([None, xrelay.Target("q", ops, quantized="int8")]),
        )
        try:
            subject = subject.lossy("quantize", quantize, Noise(of_largest=1 / 128))
            break
        except Disagreement as error:
            if "nothing to quantise" not in str(error):
                raise
    check_some_more(to_integers(subject) if rng.random() < 0.3 else subject)


@kind(4)
def check_gradient_of_graph(seed):
    """In float64, and off the grid on which the generators' inputs lie and ops have their kinks."""
    rng, numbers = random.Random(f"source {seed}"), np.random.default_rng(seed)
    if rng.random() < 0.3:
        module, (inputs, *_), _ = random_network(seed, stored=[None], dtype="float64")
    else:
        model, ((inputs, _), _) = random_graph(seed, dtypes=["float32"])
        module = xrelay.load(in_float64(model))
    inputs = {
        name: np.asarray(x + numbers.uniform(0.01, 0.1, x.shape)) if x.dtype.kind == "f" else x
        for name, x in inputs.items()
    }
    try:
        results = as_list(xrelay.interpret(module, **inputs))
    except xrelay.Error:  # the data decides sizes, which no longer fit
        return
    floats = [at for at, x in enumerate(results) if x.dtype.kind == "f"]
    if floats:
        derived = check_gradient(module, *inputs.values(), of=rng.choice(floats), step=1e-7)
        REACHED.add("gradient")
        if rng.random() < 0.3:
            check_some_more(Subject(derived, [inputs], seed, steps=["gradient"]))


@kind(0.3)
def check_gradient_of_program(seed):
    module, rng = (
        read(programs.in_floats(programs.random_program(seed))),
        np.random.default_rng(seed),
    )
    x, y, c, v, w, xs = programs.random_inputs(seed).values()
    x, y, v, w, xs = (each + rng.uniform(0.1, 0.4, np.shape(each)) for each in (x, y, v, w, xs))
    inputs, wrt = (x, y, c, v, w, list(xs)), [0, 1, 3, 4]
    derived = check_gradient(module, *inputs, wrt=wrt, tolerance=1e-4)
    xrelay.apply(derived, "partial-eval")
    verify(derived)
    check_values(runner(module), runner(derived), inputs, wrt, tolerance=1e-4)


@kind(0.5)
def check_sessions(seed):
    """Each call must give what the pure module gives for the states that the session showed."""
    (module, first, calls), rng = random_decoder(seed), random.Random(seed)
    exe = xrelay.compile(module, state={name: f"output{at + 1}" for at, name in enumerate(first)})
    session = (reloaded(exe, rng) if rng.random() < 0.3 else exe).session()
    history = [first]
    for x in calls:
        states, roll = history[-1], rng.random()
        if roll < 0.1:
            session.reset()
            states = first
        elif roll < 0.25:
            session.state = states = rng.choice(history)
        found = session(x), *(session.state[name] for name in first)
        Judge(module, [{"x": x, **states}]).check(lambda found=found, **_: found)
        history.append(session.state)
    REACHED.add("session")


@kind(7, "ai_edge_litert")
def check_tflite(seed):
    """Where LiteRT's fast kernels differ from its reference ones, as its int8 MUL does when it
    overflows, either will do."""
    from tflite_support import litert

    from fuzz.tflite_graphs import random_tflite

    content, arrays, is_quantized = random_tflite(seed)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "m.tflite")).write_bytes(content)
        subject = imported(path, [arrays], seed)
    noise = Noise(steps=is_quantized, of_largest=1e-6)
    with subject.stage("TFLite import"):
        try:
            subject.judge.check(lambda **_: litert(content)(*arrays), noise, subject.tame)
        except AssertionError:
            run = litert(content, reference=True)
            subject.judge.check(lambda **_: run(*arrays), noise, subject.tame)
            REACHED.add("LiteRT at odds with itself")
    check_some_more(subject)


@kind(0.7, "torch")
def check_pytorch(seed):
    import torch

    from fuzz.torch_models import random_exported

    program, calls, results = random_exported(seed)
    with tempfile.TemporaryDirectory() as folder:
        torch.export.save(program, path := Path(folder, "m.pt2"))
        subject = imported(path if seed % 2 else program, calls, seed)
    with subject.stage("PyTorch import"):
        for trial, expected in zip(subject.tame, results, strict=True):
            subject.judge.check_results([expected], trial, Noise(of_largest=1e-6))
    check_some_more(subject)


def imported(source, calls, seed):
    module = xrelay.load(source)
    names = functions.input_names(functions.get_function(module))
    return Subject(module, [dict(zip(names, arrays)) for arrays in calls], seed)


@kind(0.5, "make", "cc")
def check_c(seed):
    subject = any_tensor_code(seed)
    subject.native(elsewhere=0)
    subject.in_c()


@kind(0.3, "iree")
def check_linalg(seed):
    any_tensor_code(seed).on_iree()
