"""Audits a new package against its variant, and against the channel, before it enters."""

from collections.abc import Iterable, Sequence

from gpuforge import archs
from gpuforge.audit import Context
from gpuforge.audit.allowances import FILE, load_allowances
from gpuforge.audit.providers import provider
from gpuforge.audit.report import RULES, Report, audit
from gpuforge.builders import Job
from gpuforge.channel import Channel
from gpuforge.facts import Artifact
from gpuforge.facts.archives import read_archive
from gpuforge.leftovers import leftovers
from gpuforge.package import Package
from gpuforge.plan import Build, Plan
from gpuforge.variants import OFF


class Gate:
    def __init__(self, plan: Plan) -> None:
        path = plan.project.root / FILE
        self._plan = plan
        self._allowances = load_allowances(path, RULES) if path.exists() else []

    def check(self, build: Build, job: Job, dist: Channel, pending: Iterable[Build]) -> Report:
        """`pending` builds will be checked as they enter; till then, each may hold a file that has moved."""
        artifact = read_archive(job.channel / build.output.path)
        going = {*leftovers(self._plan, dist), *(other.output.path for other in pending)}
        neighbours = [_listed(one) for key, one in dist.packages.items() if key not in going]
        provided = provider([job.channel.as_uri(), *build.channels], offline=False)
        return audit(
            artifact,
            Context(provided, _declared(build), bool(artifact.binaries), neighbours),
            self._allowances,
        )


def _declared(build: Build) -> Sequence[archs.CudaArch | archs.GfxArch]:
    cuda, gfx = (str(build.output.variant.get(key, OFF)) for key in ("cuda_archs", "rocm_archs"))
    return [*(archs.parse_cuda(cuda) if cuda != OFF else ()), *(archs.parse_gfx(gfx) if gfx != OFF else ())]


def _listed(package: Package) -> Artifact:
    artifact = Artifact(str(package.path), "conda", members=dict.fromkeys(package.files))
    artifact.describe_conda(package.index)
    return artifact
