"""Remedies for code that was written for other compilers, and that one compiler flag lets build."""

from gpuforge.fix.causes import Cause
from gpuforge.fix.failed_build import FailedBuild
from gpuforge.fix.remedy import Remedy


def for_warning(failed: FailedBuild, cause: Cause) -> Remedy:
    return _with_flag(
        failed, f"this compiler stops at the warning -W{cause.name}", f"-Wno-error={cause.name}"
    )


def for_later_standard(failed: FailedBuild, cause: Cause) -> Remedy:
    return _with_flag(failed, f"a header needs C++{cause.name}", f"-std=c++{cause.name}")


def for_old_standard(failed: FailedBuild, cause: Cause) -> Remedy:
    return _with_flag(failed, "the GPU compiler cannot read this gcc's headers as C++11", "-std=c++17")


def for_old_glibc(failed: FailedBuild, cause: Cause) -> Remedy:
    library = "rt" if cause.name == "shm" else cause.name
    problem = f"the code needs lib{library}, which only glibc 2.34 made part of libc"
    return _with_flag(failed, problem, f"-l{library}")


def for_missing_include(failed: FailedBuild, cause: Cause) -> Remedy:
    """Return the remedy for a standard header that the log names, or whose type or macro it names."""
    header = cause.name
    if cause.name.endswith("_t"):
        header = "cstdint"
    elif cause.name.isupper():
        header = "cfloat"
    return _with_flag(failed, f"the code uses <{header}> without including it", f"--include={header}")


def _with_flag(failed: FailedBuild, problem: str, flag: str) -> Remedy:
    """Return the remedy that gives every compile a flag. It is only advice without `init`'s wrapper."""
    wrapper = failed.build.recipe.with_name("compiler.sh")
    if not wrapper.is_file() or b"EXTRA_FLAGS" not in wrapper.read_bytes():
        return Remedy(problem, f"give the compiler {flag} in the build script")
    edit = failed.editing(lambda recipe: recipe.with_word_added("EXTRA_FLAGS", flag))
    return Remedy(problem, f"add {flag} to EXTRA_FLAGS", edit)
