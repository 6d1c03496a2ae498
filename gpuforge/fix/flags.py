"""Remedies for code that was written for other compilers, and that one compiler flag lets build."""

from gpuforge.fix.causes import Cause
from gpuforge.fix.failed_build import FailedBuild
from gpuforge.fix.remedy import Remedy

KINDS = ("warning", "standard", "old-standard", "include", "glibc")


def flag_for(cause: Cause) -> tuple[str, str]:
    """Return the problem in words, and the flag that solves it, for a cause of one of the KINDS."""
    if cause.kind == "warning":
        return f"this compiler stops at the warning -W{cause.name}", f"-Wno-error={cause.name}"
    if cause.kind == "standard":
        return f"a header needs C++{cause.name}", f"-std=c++{cause.name}"
    if cause.kind == "old-standard":
        return "the GPU compiler cannot read this gcc's headers as C++11", "-std=c++17"
    if cause.kind == "glibc":
        library = "rt" if cause.name == "shm" else cause.name
        return f"the code needs lib{library}, which only glibc 2.34 made part of libc", f"-l{library}"
    # The log names a standard header, or one of its types or macros.
    header = cause.name
    if cause.name.endswith("_t"):
        header = "cstdint"
    elif cause.name.isupper():
        header = "cfloat"
    return f"the code uses <{header}> without including it", f"--include={header}"


def for_flag(failed: FailedBuild, cause: Cause) -> Remedy:
    """Return the remedy that gives every compile a flag. It is only advice without `init`'s wrapper."""
    problem, flag = flag_for(cause)
    wrapper = failed.build.recipe.with_name("compiler.sh")
    if not wrapper.is_file() or b"EXTRA_FLAGS" not in wrapper.read_bytes():
        return Remedy(problem, f"give the compiler {flag} in the build script")
    edit = failed.editing(lambda recipe: recipe.with_word_added("EXTRA_FLAGS", flag))
    return Remedy(problem, f"add {flag} to EXTRA_FLAGS", edit)
