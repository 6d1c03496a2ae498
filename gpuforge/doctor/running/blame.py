"""Traces an exception, a crash or a hang to the package at fault."""

import os
import re
import shlex
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpuforge.doctor.remedies.names import defines, uses
from gpuforge.doctor.running.observation import Frame, ProcessReport, Raised
from gpuforge.doctor.running.operations import SIGNATURES
from gpuforge.facts import Artifact
from gpuforge.facts.modules import top_level_names
from gpuforge.gpu.frameworks import framework_of
from gpuforge.loader.names import stem_and_major
from gpuforge.loader.packages import Packages
from gpuforge.loader.system import command_to_add
from gpuforge.util.finding import Cause, Finding, Remedy

# What ld.so says.
_NO_LIBRARY = re.compile(r"([\w.+-]+\.so[\w.]*): cannot open shared object file")
_NO_SYMBOL = re.compile(r"(/[^:\n]+): (?:undefined symbol:|symbol) ([\w.$]+)(?:,|$| version)", re.MULTILINE)
_NO_VERSION = re.compile(r"(/[^:\n]+): version `[^']+' not found \(required by (/[^)\n]+)\)")
ABOUT_THE_GPU = re.compile(
    r"libcuda\.so|libnvidia|libnvcuvid|NVML|NVIDIA|CUDA|cudaError|HIP|GPU|[Dd]river|CUBLAS|CUDNN"
)
# The model's rules for a framework that leaves the GPU idle.
OF_UNUSED_GPU = ("cpu-torch", "cpu-framework", "cpu-over-gpu", "no-plugin", "plugin-mismatch")
OF_THE_DRIVER = ("driver", "driver-stub")
# Those that say that none of a package's kernels runs.
OF_KERNELS = ("no-code", "old-driver", "other-vendor")
_OF_NVIDIAS_DRIVER = re.compile(r"lib(cuda\.|nvidia-|nvcuvid)")
# Every native stack passes through these.
_RUNTIME = re.compile(r"(lib(c|pthread|dl|ffi|gcc_s|stdc\+\+)[.-]|ld-|(lib)?python[\d.]|python$|_ctypes\.)")


@dataclass(frozen=True)
class Blame:
    """Why something went wrong, and the ways to fix it."""

    cause: Cause
    fix: str
    remedies: tuple[Remedy, ...] = ()
    file: str = ""  # where it happened
    foreseen: Finding | None = None  # the model's finding, if that explains it
    is_guess: bool = False  # nothing but the place where it happened speaks against the package
    is_undeclared: bool = False  # a module or a library is missing that no package asks for


class Tracer:
    """Knows which package installed each file, and what the model has found."""

    def __init__(self, prefix: Path, packages: Packages, findings: Sequence[Finding]) -> None:
        self._prefix, self._packages = prefix, packages
        self._findings = sorted(findings, key=lambda finding: finding.severity)
        self._owners = {
            os.path.normpath(f"{prefix}/{name}"): artifact
            for artifact in packages.artifacts
            for name in (*artifact.members, *artifact.gone)
        }
        for artifact in packages.artifacts:  # an installer may link to its cache, whose path a process shows
            for target in artifact.links.values():
                self._owners.setdefault(target, artifact)

    def owner(self, path: str) -> Artifact | None:
        """Return the package that installed a file. The path is absolute, or starts in the environment."""
        whole = self._prefix / path
        return self._owners.get(os.path.normpath(whole)) or self._owners.get(os.path.realpath(whole))

    @staticmethod
    def cause_of(finding: Finding) -> Cause:
        """Return the cause that a finding of the model has, or else one that is its alone."""
        return finding.cause or Cause(f"{finding.rule}:{finding.file}", finding.summary)

    def parts(self, framework: Artifact) -> list[Artifact]:
        """Return a framework's package, and those that are released with it."""
        kind = framework_of(framework.name)
        alike = (
            package for package in self._packages.artifacts if kind and framework_of(package.name) is kind
        )
        return list(dict.fromkeys([framework, *alike]))

    def of_driver(self) -> Blame | None:
        """Return why no program sees the machine's GPU, if the model knows."""
        errors = (finding for finding in self._findings if finding.severity == "error")
        return next((_foreseen(error) for error in errors if error.rule in OF_THE_DRIVER), None)

    def of_unused_gpu(self, seen: ProcessReport, framework: Artifact) -> Blame | None:
        """Return why a framework left the GPU idle, from the model's findings or from what it printed."""
        labels = {package.label for package in self.parts(framework)}
        for finding in self._findings:
            if finding.rule in OF_UNUSED_GPU and finding.package in labels:
                return _foreseen(finding)
        errors = [error for part in self.parts(framework) for error in self._errors_of(part, of_kernels=True)]
        blame = self.of_driver() or self.of_loader(seen.output, framework)
        return blame or (_foreseen(errors[0]) if errors else None)

    def _errors_of(self, package: Artifact, of_kernels: bool = False) -> list[Finding]:
        """Return the model's errors about a package's files, and with `of_kernels` about its GPU code too."""
        return [
            finding
            for finding in self._findings
            if finding.severity == "error" and finding.package == package.label
            if of_kernels or finding.rule not in (*OF_KERNELS, *OF_UNUSED_GPU)
        ]

    def blame(self, seen: ProcessReport, subject: Artifact) -> Blame:
        """Return the cause of what went wrong in a process that was started for the package `subject`."""
        for error in seen.errors:
            if blame := self.of_loader(error.text, self._involved(error.frames, subject)[0]):
                return blame
            if blame := self._of_signature(error, subject) or self._of_missing_name(error, subject):
                return blame
        if not seen.finished and (blame := self.of_loader(seen.output[-500:], subject)):
            return blame  # ld.so ends the process if a lazily bound symbol is missing
        frames = self._frames(seen)
        involved = self._involved(frames, subject)
        of_kernels = seen.imported or any(ABOUT_THE_GPU.search(error.text) for error in seen.errors)
        if of_kernels and (blame := self.of_driver()):
            return blame
        # A framework's operation also runs code of packages that have no Python frames.
        loaded = filter(None, map(self.owner, seen.mapped if seen.imported else ()))
        for package in () if seen.timed_out else (*involved, *loaded):
            if errors := self._errors_of(package, of_kernels):
                return _foreseen(errors[0])
        file = next((path for path, _ in frames if self.owner(path)), "")
        if frames and (stranger := self._stranger(frames[0][0])):
            return stranger
        action = seen.ending or "raises an error"
        if seen.timed_out:
            fix = f"On a slow machine, give a longer --timeout. Otherwise try another {involved[0].name}."
            return Blame(
                Cause(f"hangs:{involved[0].name}", f"{involved[0].label} {action}"),
                fix,
                (Remedy(advice=fix),),
                file,
            )
        at_odds = next((package for package in involved if self._unmet(package, involved)), None)
        culprit = at_odds or involved[0]
        summary = f"{culprit.label} {'is not the version that is required' if at_odds else action}"
        return replace(self._of_release(culprit, involved, summary, file), is_guess=not at_odds)

    def of_loader(self, text: str, user: Artifact) -> Blame | None:
        """Return the cause of a complaint of ld.so in a text that came from the package `user`."""
        if match := _NO_SYMBOL.search(text) or _NO_VERSION.search(text):
            path = match[1] if match.re is _NO_SYMBOL else match[2]
            for finding in self._findings:
                if (finding.symbol or finding.library) and self._is_same(finding.file, path):
                    return _foreseen(finding)
            culprit = self.owner(match[1])
            if not culprit:
                return self._stranger(match[1])
            summary = f"{culprit.label} does not fit the libraries that are loaded with it"
            return self._of_release(culprit, [user], summary, match[1])
        for library in _NO_LIBRARY.findall(text):
            for finding in self._findings:
                if library in (finding.library, Path(finding.file).name) or library in finding.message:
                    return _foreseen(finding)
        match = _NO_LIBRARY.search(text)
        return self._of_missing_library(match[1], user) if match else None

    def _of_missing_library(self, library: str, user: Artifact) -> Blame:
        """Explain a library that the model did not miss, as when its name is put together at run time."""
        stem = stem_and_major(library)[0]
        for path, package in self._owners.items():
            if path.endswith(f"/{library}") and Path(path).exists():
                cause = Cause(
                    f"unreachable:{library}", f"{user.label} does not find {library} of {package.label}"
                )
                command = command_to_add(str(Path(path).parent))
                return Blame(cause, f"Run `{command}`.", (Remedy(shell=command),), path)
        cause = Cause(f"missing-library:{library}", f"{user.label} needs {library}, which is not installed")
        absent = [spec for spec in self._packages.absent(user) if stem.removeprefix("lib") in spec.lower()]
        fix = f"Install the package that has {library}, or a build of {user.name} that does without."
        if absent:
            return Blame(cause, fix, (Remedy(install=tuple(absent)),))
        if _OF_NVIDIAS_DRIVER.match(library):
            fix = (
                "Install all of NVIDIA's driver, or start the container with NVIDIA_DRIVER_CAPABILITIES=all."
            )
        return Blame(cause, fix, (Remedy(advice=fix),), is_undeclared=True)

    def _of_signature(self, error: Raised, subject: Artifact) -> Blame | None:
        """Explain a message that is known to come from one package's change."""
        involved = self._involved(error.frames, subject)
        for name, pattern in SIGNATURES.items():
            for culprit in self._packages.named(name) if re.search(pattern, error.text) else ():
                user = next((package for package in involved if package is not culprit), subject)
                if errors := self._errors_of(user):
                    return _foreseen(errors[0])
                summary = f"{culprit.label} is not the {name} that {user.label} was built for"
                return self._of_release(culprit, [user], summary, "")
        return None

    def _of_missing_name(self, error: Raised, subject: Artifact) -> Blame | None:
        """Explain a module or an attribute that is not there, by the package that should have it."""
        if not error.name:
            return None
        involved = self._involved(error.frames, subject)
        name = ".".join(filter(None, (error.module, error.name)))
        for package in self._packages.artifacts:
            if any(f"/{name.replace('.', '/')}{end}" in path for path in package.gone for end in "./"):
                cause = Cause(f"files-gone:{package.name}", f"files of {package.label} are gone")
                return Blame(cause, f"Install {package.name} again.", (Remedy(reinstall=(package.name,)),))
        if not error.module:
            return self._of_missing_module(name, involved[0])
        holder = self.owner(error.file) if error.file else None
        if not holder:
            return self._stranger(error.file) or self._of_python(error, involved[0])
        user = next((package for package in involved if package is not holder), None)
        if holder is involved[0] or not user:
            return None  # its own code misses the name, so something else has failed before
        summary = f"{holder.label} has no {name}, which {user.label} uses"
        blame = self._of_release(holder, [user], summary, error.file)
        if blame.remedies[0].install:
            return blame
        of_holder, of_user = blame.remedies
        # Reading other releases proves something only if the installed sources plainly show the fault.
        if (
            error.name.isidentifier()
            and error.file.endswith(".py")
            and not defines(_source(error.file), error.name)
        ):
            of_holder = replace(of_holder, with_name=name)
        caller = next((path for path, _ in error.frames if self.owner(path) is user), "")
        if uses(_source(caller), name):
            of_user = replace(of_user, without_use=(name, caller.rpartition("-packages/")[2]))
        # Much else rests on a framework, so it is the last to be moved.
        return replace(
            blame, remedies=(of_user, of_holder) if framework_of(holder.name) else (of_holder, of_user)
        )

    def _of_missing_module(self, module: str, user: Artifact) -> Blame:
        """Explain a top-level module that Python does not find."""
        for package in self._packages.artifacts:
            if module in top_level_names(package) and (errors := self._errors_of(package)):
                return _foreseen(errors[0])
        cause = Cause(
            f"missing-module:{module}", f"{user.label} needs the module {module}, which is not installed"
        )
        if absent := self._packages.absent(user):
            return Blame(cause, f"Install {', '.join(absent)}.", (Remedy(install=tuple(absent)),))
        # A package of the same name as a module may be a stranger's, so none is installed on a guess.
        fix = f"Install the package that has {module}, or a release of {user.name} that does without."
        return Blame(cause, fix, (Remedy(advice=fix),), is_undeclared=True)

    def _of_python(self, error: Raised, user: Artifact) -> Blame | None:
        """Explain a name that this Python's standard library lacks."""
        if error.module.partition(".")[0] not in sys.stdlib_module_names or error.module == "builtins":
            return None
        summary = f"{user.label} uses {error.module}.{error.name}, which this Python does not have"
        return self._of_release(user, [], summary, "")

    def _of_release(self, culprit: Artifact, users: Sequence[Artifact], summary: str, file: str) -> Blame:
        """Blame a package's version. A requirement that it breaks says which version is wanted."""
        cause = Cause(f"release:{culprit.name}", summary)
        if unmet := self._unmet(culprit, users):
            cause = Cause(f"requirement:{culprit.name}", summary)  # the model's key for it
            specs = tuple(dict.fromkeys(spec for _, spec in unmet))
            fix = f"Install {unmet[0][1]}, which {unmet[0][0].name} requires."
            return Blame(cause, fix, (Remedy(install=specs), Remedy(other_release=unmet[0][0].name)), file)
        names = list(dict.fromkeys(package.name for package in (culprit, *users)))[:2]
        remedies = tuple(Remedy(other_release=name) for name in names)
        return Blame(cause, f"Install another release of {', or of '.join(names)}.", remedies, file)

    def _unmet(self, installed: Artifact, users: Sequence[Artifact]) -> list[tuple[Artifact, str]]:
        """Return those of the users that require another version of a package, with that requirement."""
        return [(asker, spec) for asker, spec in self._packages.unmet(installed) if asker in users]

    def _stranger(self, path: str) -> Blame | None:
        """Blame a file of no package that a variable has put in the environment's way."""
        for variable in (
            () if not path or self.owner(path) else ("PYTHONPATH", "LD_LIBRARY_PATH", "LD_PRELOAD")
        ):
            entries = list(filter(None, os.environ.get(variable, "").split(":")))
            rest = [entry for entry in entries if not Path(path).is_relative_to(Path(entry).absolute())]
            if rest != entries:
                command = f"export {variable}={shlex.quote(':'.join(rest))}" if rest else f"unset {variable}"
                cause = Cause(f"{variable}:{path}", f"{variable} brings in {path}, which is in no package")
                return Blame(cause, f"Run `{command}`.", (Remedy(shell=command),), path)
        return None

    def _frames(self, seen: ProcessReport) -> list[Frame]:
        """Return where a process failed, the innermost frame first, without those of Python and libc."""
        if seen.errors:
            error = seen.errors[0]
            frames = [(error.file, 0), *error.frames] if error.file and not error.name else list(error.frames)
        else:
            native = [frame for frame in seen.stack if not frame[1]]
            frames = [*native, (seen.loading, 0), *(frame for frame in seen.stack if frame[1])]
        return [
            frame
            for frame in frames
            if frame[0].startswith("/") and (frame[1] or not _RUNTIME.match(Path(frame[0]).name))
        ]

    def _involved(self, frames: Iterable[Frame], subject: Artifact) -> list[Artifact]:
        """Return the packages that the frames are in, the innermost first, and lastly the subject."""
        owners = (self.owner(path) for path, _ in frames if path.startswith("/"))
        # conda's record of Python lists the standard library.
        return list(
            dict.fromkeys([*(owner for owner in owners if owner and owner.name != "python"), subject])
        )

    def _is_same(self, file: str, path: str) -> bool:
        return os.path.realpath(self._prefix / file) == os.path.realpath(path)


def _foreseen(finding: Finding) -> Blame:
    """Return the blame that a finding of the model puts."""
    return Blame(Tracer.cause_of(finding), finding.fix, finding.remedies, finding.file, finding)


def _source(path: str) -> bytes:
    return Path(path).read_bytes() if path.endswith(".py") and os.access(path, os.R_OK) else b""
