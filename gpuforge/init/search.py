"""Searches for the fewest switches with which a project builds for a back end."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpuforge.init import switches
from gpuforge.init.backends import PATTERNS
from gpuforge.init.prober import Attempt, Prober, Reach
from gpuforge.init.switches import Setting
from gpuforge.probe.options import Option

_MOST_ATTEMPTS = 10


class Search:
    """The attempts for one back end. Each may bring options to light that the next ones can set."""

    def __init__(self, prober: Prober, backend: str, has_kernels: bool, earlier: "Search | None") -> None:
        """`earlier` is the search for another back end, from which this one takes its first packages."""
        self._start = earlier._common_needs if earlier else None
        self._prober, self._backend = prober, backend
        self._options: dict[tuple[str, str], Option] = {}
        self._attempts: dict[frozenset[Setting], Attempt] = {}
        self._goal = Reach.GPU_CODE if has_kernels else Reach.HOST_CODE
        if backend == "cpu":
            self._goal = Reach.NO_GPU

    def run(self) -> Attempt:
        """Return an attempt that reaches the goal with no needless switch, or else the furthest."""
        self._try(())
        while self._best.reach < self._goal and len(self._attempts) < _MOST_ATTEMPTS:
            if any(
                attempt.lacks_a_package and attempt.reach == Reach.FAILS
                for attempt in self._attempts.values()
            ):
                break
            untried = (chosen for chosen in self._candidates() if frozenset(chosen) not in self._attempts)
            if (chosen := next(untried, None)) is None:
                break
            self._try(chosen)
        best = self._best
        for setting in best.switches:
            fewer = self._try([other for other in best.switches if other != setting])
            if fewer.reach >= best.reach:
                best = fewer
        return self._with_architectures(best) if best.reach == Reach.GPU_CODE else best

    @property
    def failure(self) -> str:
        """Why the likeliest switches did not work, if any attempt has failed."""
        attempts = sorted(self._attempts.values(), key=lambda attempt: not attempt.switches)
        return next((attempt.error for attempt in attempts if attempt.reach == Reach.FAILS), "")

    @property
    def _common_needs(self) -> Attempt | None:
        """The attempt with no switch, less its toolkit's packages, if it has built nothing for a GPU.

        Another back end most likely needs the same packages, and is saved the dry builds that find them.
        That does not hold where the maintainer has given this back end settings of its own.
        """
        plain = self._attempts.get(frozenset())
        if plain is None or plain.reach > Reach.NO_GPU or self._prober.draft.settings.get(self._backend):
            return None
        return replace(plain, requirements=tuple(need for need in plain.requirements if not need.backend))

    @property
    def _best(self) -> Attempt:
        return max(self._attempts.values(), key=lambda attempt: attempt.reach)

    def _try(self, chosen: Sequence[Setting]) -> Attempt:
        key = frozenset(chosen)
        if key not in self._attempts:
            start = self._attempts.get(frozenset(), self._start)
            self._attempts[key] = self._prober.attempt(self._backend, chosen, after=start)
            self._add_options(self._attempts[key].observation.options)
        return self._attempts[key]

    def _add_options(self, options: Sequence[Option]) -> None:
        """Remember the options that are new, but not those that the maintainer has set."""
        settings = self._prober.draft.settings
        given = {setting.name for key in ("", self._backend) for setting in settings.get(key, ())}
        for option in options:
            key = option.kind, option.name
            # A later dry build may declare a variable that the earlier ones have only tested. If that has a
            # value by then, the search has set it, and its default is in the first sighting.
            is_newly_declared = key in self._options and option.is_declared > self._options[key].is_declared
            if option.name not in given and (
                key not in self._options or (is_newly_declared and not option.is_on)
            ):
                self._options[key] = option

    def _candidates(self) -> Iterator[list[Setting]]:
        """Yield sets of switches, the likeliest first."""
        options = self._options.values()
        others_off = switches.turning_off(options, self._backend)
        if self._backend == "cpu":
            yield others_off
            yield from ([*others_off, setting] for setting in switches.choosing_cpu(options))
            return
        if self._best.reach == Reach.HOST_CODE:
            # The project compiles its GPU code as C++, and expects the vendor's compiler for that.
            compilers = PATTERNS[self._backend].cxx_compilers
            has_flags = any(call.has_flags_of(self._backend) for call in self._best.observation.compiles)
            for compiler in compilers if has_flags else reversed(compilers):
                yield [*self._best.switches, Setting("environment", "CXX", compiler)]
        on = switches.turning_on(options, self._backend)
        yield from ([*others_off, setting] for setting in on[:2])
        yield others_off
        # One switch may count only under another, as USE_ROCM under USE_GPU.
        likeliest: dict[str, Setting] = {}
        for setting in on:
            likeliest.setdefault(setting.name, setting)
        yield from ([*others_off, *list(likeliest.values())[:count]] for count in (2, 3))
        yield from ([*others_off, setting] for setting in on[2:])
        if self._best.reach == Reach.FAILS:  # it may insist on being told the architectures
            spellings = switches.spellings_of_architectures(options, self._backend)
            yield from ([*others_off, *on[:1], setting] for setting in spellings)

    def _with_architectures(self, attempt: Attempt) -> Attempt:
        """Return an attempt that sets the project's variable for its architectures, if it has one."""
        if any(setting.is_shell for setting in attempt.switches):
            return attempt
        for setting in switches.spellings_of_architectures(self._options.values(), self._backend):
            spelt = self._prober.attempt(self._backend, [*attempt.switches, setting], after=attempt)
            if spelt.reach == attempt.reach and spelt.observation.passed >= attempt.observation.passed:
                return spelt
        return attempt
