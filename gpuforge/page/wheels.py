"""What the page needs to offer pip and uv: each index, and how its wheels fare on each machine."""

from pathlib import Path
from typing import Any

from gpuforge.facts.archives import read_archive
from gpuforge.gpu.verdict import Verdict
from gpuforge.machines import Machine
from gpuforge.machines.offers import holds_code
from gpuforge.machines.verdicts import judge
from gpuforge.pypi.index import FOLDER, indexes_in
from gpuforge.util.platforms import processor


class WheelAnswers:
    def __init__(self, channel: Path) -> None:
        records = sorted(indexes_in(channel).items(), key=lambda pair: -pair[1].rank)
        self._records = {variant: record for variant, record in records if record.wheels}
        self._wheels = {
            variant: [read_archive(path) for path in record.files_in(channel / FOLDER / variant)]
            for variant, record in self._records.items()
        }

    @property
    def indexes(self) -> dict[str, dict[str, Any]]:
        return {
            variant: {"requirements": record.requirements, "left_out": record.left_out}
            for variant, record in self._records.items()
        }

    def best_for(self, machine: Machine) -> dict[str, str] | None:
        """Return the index whose GPU code fares best, or else one for the CPU. The higher rank wins a tie."""
        verdicts: dict[str, Verdict] = {}
        for variant, wheels in self._wheels.items():
            if all(one.platform == "any" or processor(machine.platform) in one.platform for one in wheels):
                verdicts[variant] = judge(list(filter(holds_code, wheels)), machine)
        if not verdicts:
            return None
        best = min(verdicts, key=lambda variant: verdicts[variant].rank)
        return {"variant": best, "kind": verdicts[best].kind, "reason": verdicts[best].reason}
