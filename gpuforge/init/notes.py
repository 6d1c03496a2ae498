"""Notes on the project's options that a maintainer may want to set, or has set in vain."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from gpuforge.facts.known_packages import known_provider
from gpuforge.init.backends import BACKENDS, PATTERNS
from gpuforge.init.options import InitOptions
from gpuforge.init.prober import Attempt, Reach
from gpuforge.init.switches import is_main_switch
from gpuforge.probe.observation import Observation
from gpuforge.probe.options import Option
from gpuforge.util.text import first_few

_VECTOR_FLAG = re.compile(r"-m(avx|sse4|arch=(?!nocona|x86-64$|armv8-a$))")
# Options for vector code. Those that choose it at run time come first, as they suit every processor.
_VECTOR_OPTIONS = (r"ALL_VARIANTS|DISPATCH|OPT_LEVEL", r"(^|[_-])(AVX2?|SIMD|FMA|F16C)$")


def note_options(observations: Sequence[Observation], is_set: Collection[str], notes: list[str]) -> None:
    """Add notes on optional parts that are off, and on CPU code that gets no vector instructions."""
    options = {option.name: option for observation in observations for option in observation.options}
    unset = [option for option in options.values() if option.is_declared and option.name not in is_set]
    if parts := [option.name for option in unset if _leaves_out_a_part(option)]:
        notes.append(f"These options are off: {', '.join(parts)}. To build such a part, give -D or --env.")

    calls = [call for observation in observations for call in observation.compiles]
    has_vector_code = any(_VECTOR_FLAG.match(word) for call in calls for word in call.arguments)
    switches = [
        option.name
        for pattern in _VECTOR_OPTIONS
        for option in unset
        if re.search(pattern, option.name.upper())
    ]
    advice = "Add x86_64-microarch-level 3.* to the recipe's build, for conda-forge's level with AVX2."
    if switches:
        advice += f" Or give -D or --env for the project's own {first_few(switches)}."
    if any(call.asked_for_native for call in calls):
        notes.append(f"-march=native is dropped, so the CPU code has no AVX, and may be slow. {advice}")
    elif switches and not has_vector_code:
        notes.append(f"The CPU code has no AVX, and may be slow. {advice}")


def note_given(
    options: InitOptions,
    attempts: Mapping[str, Attempt],
    chosen: Collection[str],
    root: Path,
    notes: list[str],
) -> None:
    """Add notes on a -D that no build file names, and on a back end's switch that was given for all."""
    read = {name for attempt in attempts.values() for name in attempt.observation.read}
    known = {option.name for attempt in attempts.values() for option in attempt.observation.options}
    for name in (key.rpartition(":")[2] for key in options.defines):
        is_a_tools_own = re.search(r"^(CMAKE_|BUILD_|--)|_(ROOT|DIR)$|FLAGS$", name)
        if name not in known and not is_a_tools_own:
            texts = ((root / file).read_bytes() for file in read if (root / file).is_file())
            if not any(name.encode() in text for text in texts):
                notes.append(f"-D {name}: no file that the build reads has that name. Check its spelling.")
    for flag, given in (("-D", options.defines), ("--env", options.environment)):
        for key, value in given.items():
            backend = next((name for name in PATTERNS if is_main_switch(key.rpartition(":")[2], name)), "")
            if backend in attempts and attempts[backend].reach == Reach.NO_GPU:
                notes.append(
                    f"{flag} {key}={value} does not turn {backend} on. Without it, init seeks the value."
                )
            elif backend and ":" not in key and "cpu" in attempts and "cpu" not in chosen:
                advice = f"To keep it, write {flag} {backend}:{key}={value}."
                notes.append(f"{flag} {key} is given to every back end, and cpu gets no variant. {advice}")


def _leaves_out_a_part(option: Option) -> bool:
    """Return whether it is a switch such as WITH_MPI, for a known library, that is off."""
    word = re.fullmatch(r"(?i)(?:.*[_-])?(?:USE|WITH|ENABLE)[_-]([a-z0-9]+)", option.name)
    is_for_a_library = word and known_provider("cmake", word[1]) and word[1].lower() not in BACKENDS
    return bool(is_for_a_library and option.value and option.is_boolean and not option.is_on)
