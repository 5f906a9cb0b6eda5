import copy
import platform
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from helpers import ROOT
from hypothesis import given
from hypothesis import strategies as st
from kernelqd.runtime import compiler, cpp
from kernelqd.runtime.weights import match_weights

FLAGS = compiler.cpu_facts().get("flags", "").split()
X86 = platform.machine() == "x86_64"


@pytest.mark.parametrize(
    ("command", "emulator", "lanes", "possible"),
    [
        ("g++ -march=skylake-avx512", "", 16, "avx512dq" in FLAGS),
        ("g++ -march=haswell", "", 8, "avx2" in FLAGS),
        ("g++ -march=x86-64", "", 4, X86),
        ("g++ -DSIMD_LANES=1", "", 1, True),
        ("clang++ -march=haswell", "", 8, "avx2" in FLAGS),
        ("aarch64-linux-gnu-g++ -static", "qemu-aarch64", 4, True),
    ],
)
def test_vectors_match_the_c_library(command, emulator, lanes, possible, tmp_path):
    if not possible or not all(map(shutil.which, [command.split()[0], *emulator.split()])):
        pytest.skip(f"this machine cannot build and run for {command}")
    flags = [flag for flag in compiler.flags() if not flag.startswith("-m")]
    source = ROOT / "tests" / "simd_check.cpp"
    subprocess.run([*command.split(), *flags, f"-I{compiler.INCLUDE}", source, "-o", tmp_path / "check"], check=True)
    done = subprocess.run([*emulator.split(), tmp_path / "check"], capture_output=True, text=True)
    assert done.stdout == f"{lanes} lanes, 0 failures\n"


def test_arguments_take_the_types_that_the_compiler_sees():
    kernels = cpp(
        """
        typedef float real;
        #define MAKE(name) extern "C" double name(real* x, int n, real a, double b, bool twice, const char* unused)
        MAKE(select) { x[n] = a * FACTOR; return unused ? 0 : b * (1 + twice); }
        #if 0
        extern "C" void absent() {}
        #endif
        """,
        defines={"FACTOR": 3, "Object": 1},
    )
    x = torch.zeros(2)
    assert kernels.select(x, 1, 2, 0.1, True, None) == 0.2
    assert x.tolist() == [0, 6]
    assert copy.deepcopy(kernels).select(x, 0, 1.0, 4, False, None) == 4
    with pytest.raises(TypeError, match="takes 6 arguments, not 1"):
        kernels.select(x)
    with pytest.raises(TypeError):
        kernels.select(x, 0.5, 1, 1, True, None)
    with pytest.raises(OverflowError):
        kernels.select(x, 2**32, 1, 1, True, None)
    with pytest.raises(AttributeError, match="data_ptr"):
        kernels.select([0.0], 0, 1, 1, True, None)
    with pytest.raises(AttributeError, match="absent"):
        kernels.absent()


DECLARATIONS = {
    "extern \"C\" void NAME(float* x) { if (x) { x[0] = '}'; } }": True,
    'extern "C" { long NAME(long (*f)(long)) noexcept { return f(1); } }': True,
    'extern "C" __attribute__((hot)) int\nNAME\n(int a = 1)\n{ return "{("[0]; }': True,
    'extern "C" float NAME(float);': False,
    'extern "C" { static inline int NAME() { return 0; } }': False,
    'extern "C" { struct NAME { int f() { return 1; } }; }': False,
    'extern "C" { int NAME[sizeof(int)] = {1}; }': False,
    "template <class T> T NAME(T x) { return x; }": False,
    '# 1 "other.h" 1\nextern "C" void NAME() {}\n# 9 "kernel.cpp" 2': False,
    "#pragma omp declare simd simdlen(8)": False,
}


@given(st.lists(st.sampled_from(sorted(DECLARATIONS)), max_size=8))
def test_only_definitions_with_c_linkage_are_bound(forms):
    text = '# 1 "kernel.cpp"\n' + "\n".join(form.replace("NAME", f"f{i}") for i, form in enumerate(forms))
    assert compiler.exported_names(text) == [f"f{i}" for i, form in enumerate(forms) if DECLARATIONS[form]]


def test_the_cache_is_keyed_on_source_macros_flags_and_cpu(monkeypatch):
    unit = compiler.Unit('extern "C" int n() { return N; }', (("N", "1"),))
    with ThreadPoolExecutor(3) as pool:
        (binary,) = set(pool.map(compiler.build, [unit] * 3))
    built = binary.stat().st_ino  # A build would replace the file; a hit only touches it.
    assert compiler.build(unit).stat().st_ino == built
    keys = {unit.key, compiler.Unit(unit.source + " ", unit.defines).key, compiler.Unit(unit.source).key}
    monkeypatch.setattr(compiler, "_toolchain", compiler._toolchain.__wrapped__)
    monkeypatch.setattr(compiler, "cpu_facts", lambda: {"machine": "another"})
    keys.add(unit.key)
    monkeypatch.setattr(compiler, "flags", lambda: ["-O0"])
    assert len(keys | {unit.key}) == 5


def test_a_build_error_gives_the_line():
    with pytest.raises(compiler.BuildError, match=r"kernel.cpp:2:\d+: error: .*nonsense"):
        cpp('\nextern "C" void f() { nonsense; }').f()


def test_a_missing_compiler_says_what_to_install(monkeypatch, cli, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CXX", raising=False)
    outcome = cli("search", "task=softmax", f"run_dir={tmp_path / 'run'}")
    assert outcome.status == 2
    assert "No C++ compiler was found" in outcome.err
    assert "apt install g++" in outcome.err
    assert not (tmp_path / "run").exists()


def test_weights_match_by_name_before_order():
    kernel = torch.nn.ParameterDict([("x", torch.zeros(2)), ("a", torch.zeros(2)), ("y", torch.zeros(3))])
    assert match_weights({"c": (3,), "b": (2,), "a": (2,), "d": (2,)}, kernel) == {"a": "a", "b": "x", "c": "y"}
