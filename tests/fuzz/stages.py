"""The passes that a generated module goes through, and the ways in which it then leaves."""

import pickle
import random
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from emulated_dots import PROCESSORS, emulate
from native_helpers import fenced
from onnx_support import oracle

import xrelay
from fuzz.judging import Judge, Noise, wild_inputs
from fuzz.networks import random_target
from xrelay.dialects.dtypes import dtype_name
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.verify import verify
from xrelay.formats.onnx.writer import to_onnx
from xrelay.runtime.interpreter import Program

PASSES = (
    *("simplify", "simplify", "partial-eval", "infer-shapes", "fuse-ops", "inline"),
    *("lower-shape-functions", "cse", "dce", "canonicalize", "decompose", "recognize"),
    *("simplify,recognize", "decompose,simplify,recognize", "tail-calls-to-loops"),
    *("convert-layout{layout=NHWC}", "convert-layout{layout=NCHW}", "use-integer-products"),
    "operator-form-to-qdq",
)
REACHED = set()
"""The stages and kernels that the current program has reached."""


class Disagreement(AssertionError):
    pass


class Subject:
    """A module on its way through the stages. Each stage checks it against its first results."""

    def __init__(self, module, inputs, seed, is_exact=False, steps=()):
        self.module, self.random, self.steps = module, random.Random(f"stages {seed}"), [*steps]
        with self.stage("load"):
            verify(module)
            self.judge = Judge(module, inputs, is_exact)
            ops = (op for op in module.walk() if isinstance(op, TensorOp))
            may_be_sizes = any(op.runtime_operands or op.bound_symbols for op in ops)
            for each in wild_inputs(inputs[0], self.random, integers=not may_be_sizes):
                self.judge.add_wild(each)

    @property
    def tame(self):
        return [trial for trial in self.judge.trials if not trial.is_wild]

    @contextmanager
    def stage(self, name, lasts=False):
        """Messages name the stages that have changed the module, and then the one that failed."""
        try:
            yield
        except Disagreement:
            raise
        except Exception as error:
            steps = ", ".join((*self.steps, name))
            raise Disagreement(f"after {steps}: {type(error).__name__}: {error}") from error
        REACHED.update(each.partition("{")[0] for each in name.split(","))
        self.steps += [name] * lasts

    def interpret(self):
        verify(self.module)
        self.judge.check(Program(self.module))

    def transform(self):
        """A few passes and a partition, in any order."""
        rng = self.random
        order = [*rng.sample(PASSES, rng.randint(1, 4)), "partition"]
        rng.shuffle(order)
        for name in order:
            with self.stage(name, lasts=True):
                if name == "partition":
                    legalize, names = rng.random() < 0.15, "abc"[: rng.randint(1, 3)]  # it is slow
                    targets = [random_target(self.module, rng, each, legalize) for each in names]
                    xrelay.partition(self.module, targets)
                elif name == "operator-form-to-qdq":
                    ops = ["nn.conv1d", "nn.conv2d", "nn.matmul", "nn.dense", "add", "nn.bias_add"]
                    xrelay.apply(self.module, name, [xrelay.Target("q", ops, quantized="int8")])
                else:
                    xrelay.apply(self.module, name)
                self.interpret()

    def lossy(self, name, change, noise):
        """The subject that a pass gives which may change the results by this noise."""
        with self.stage(name):
            change(module := self.module.clone())
            verify(module)
            self.judge.check(Program(module), noise, self.tame)
        inputs = [trial.inputs for trial in self.tame]
        return Subject(module, inputs, self.random.random(), steps=[*self.steps, name])

    def everything(self):
        rng = self.random
        self.native()
        if rng.random() < 0.15:
            self.specialized()
        self.transform()
        self.saved_ir()
        if rng.random() < 0.1:
            self.native()

    def saved_ir(self):
        with self.stage("saved IR", lasts=True), tempfile.TemporaryDirectory() as folder:
            xrelay.save(self.module, Path(folder, "m.mlir"))
            self.module = xrelay.load(Path(folder, "m.mlir"))
            self.interpret()

    def specialized(self):
        """For the shapes of one trial, and for some of its inputs."""
        trial = self.random.choice(self.judge.trials)
        known = {k: x for k, x in trial.inputs.items() if self.random.random() < 0.4}
        rest = {k: x for k, x in trial.inputs.items() if k not in known}
        shapes = {k: x.shape for k, x in rest.items() if isinstance(x, np.ndarray)}
        with self.stage("specialize"):
            module = xrelay.specialize(self.module, known, shapes=shapes)
            verify(module)
            self.judge.check(lambda **_: xrelay.interpret(module, **rest), trials=[trial])

    def native(self, elsewhere=0.05):
        """`elsewhere` is the chance that the code is that of another processor."""
        rng = self.random
        processor = rng.choice(list(PROCESSORS)) if rng.random() < elsewhere else None
        name = f"native{{{processor}}}" if processor else "native"
        with self.stage(name), pytest.MonkeyPatch.context() as patch:
            if processor:
                emulate(processor, patch)
            exe = xrelay.compile(self.module, threads=rng.choice([1, 1, 1, 2, 3]))
            self.judge.check(lambda **inputs: exe(**_fenced(inputs)))
            for kernel in exe.kernels.values():
                REACHED.update(f"kernel {x.partition(':')[0]}" for x, _ in kernel.run.steps)
        if not processor and rng.random() < 0.1:
            with self.stage("saved executable"):
                self.judge.check(reloaded(exe, rng))

    def exported(self):
        """onnxruntime has its own ways with NaN and empty tensors, so only a second import sees
        those."""
        with self.stage("ONNX export"):
            try:
                model = to_onnx(self.module)
            except xrelay.Error as error:
                return _refused(error, "ONNX export", "cannot be exported")
            again = xrelay.load(model)
            run = Program(again)
            self.judge.check(lambda **inputs: run(*inputs.values()))
        with self.stage("onnxruntime"):
            try:
                session = oracle(model, exact_bytes=b"MatMulInteger" in model.SerializeToString())
            except Exception as error:  # an op may be newer than it is
                return _refused(error, "onnxruntime", "official released onnx opset versions")
            first = self.tame[0]
            if any(x.dtype.isbuiltin == 2 for x in (*first.inputs.values(), *first.expected)):
                return None  # its Python package passes only numpy's own dtypes
            names, states = [each.name for each in model.graph.input], {}
            if len(names) > len(first.inputs):
                states = xrelay.compile(again, []).session().state

            def run(**inputs):
                results = session.run(None, dict(zip(names, inputs.values())) | states)
                return results[: len(first.expected)]

            trials = [t for t in self.tame if all(np.size(x) for x in t.inputs.values())]
            self.judge.check(run, Noise(of_largest=1e-6), trials)

    def in_c(self):
        """The exported example compares its results with those of the executable, bit for bit."""
        trial = self.random.choice(self.judge.trials)
        with self.stage("C"), tempfile.TemporaryDirectory() as folder:
            try:
                xrelay.export_c(self.module, folder, inputs=trial.inputs)
            except xrelay.Error as error:
                return _refused(error, "C", "what only Python can run")
            command = ["make", "-s", "-C", folder, "test", "CFLAGS=-O0"]
            done = subprocess.run(command, capture_output=True, text=True, errors="replace")
            assert done.returncode == 0, done.stdout + done.stderr

    def on_iree(self):
        from linalg_support import Iree, compile_text, converted, joined

        with self.stage("convert-relay-to-linalg"):
            text = joined([converted(self.module)])
        with self.stage("IREE"):
            run = Iree(compile_text(text))
            dtypes = [dtype_name(x.dtype) for x in self.tame[0].expected]
            self.judge.check(
                lambda **inputs: run("f0", list(inputs.values()), dtypes),
                Noise(of_largest=1e-6),
                self.tame,
            )


def reloaded(exe, rng):
    if rng.random() < 0.3:
        return pickle.loads(pickle.dumps(exe))
    with tempfile.TemporaryDirectory() as folder:
        exe.save(Path(folder, "m.xrx"))
        return xrelay.load_executable(Path(folder, "m.xrx"))


def _fenced(inputs):
    return {
        k: fenced(x) if isinstance(x, np.ndarray) and x.dtype.kind != "O" else x
        for k, x in inputs.items()
    }


def _refused(error, stage, words):
    """The manual lists what each way out refuses. It is counted, and any other error is a fault."""
    if words not in str(error):
        raise error
    REACHED.add(f"refused by {stage}")
