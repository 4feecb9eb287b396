"""Control samples kept from earlier checks. They hold only while nothing that shaped them has changed."""

import hashlib
from collections.abc import Sequence

import msgspec

from ratchet import __version__
from ratchet.gate.case import Case
from ratchet.gate.sampling.model import Sample, Trial
from ratchet.gate.workbench import Workbench
from ratchet.wire.dialects import DIALECTS
from ratchet.wire.jsonio import canonical, dumps, loads

_KEPT = 24


class StoredControls:
    def __init__(self, bench: Workbench, cases: Sequence[Case], *, judged: bool) -> None:
        self._cache = bench.cache("control")
        judges = [bench.router.model_for(purpose) for purpose in ("screen", "check", "adjudicate") if judged]
        shared = (__version__, bench.config.file.tools, judges)
        self._keys = {}
        for case in cases:
            script = case.orders["control"].script
            route = bench.router.route(DIALECTS[case.golden.setup.dialect], script.model, "agent")
            own = (
                case.golden.digest,
                script.version,
                script.start,
                route.provider,
                route.model,
                route.simulated,
            )
            self._keys[case.id] = hashlib.sha256(canonical((shared, own))).hexdigest()

    async def load(self) -> dict[str, list[Sample]]:
        stored = await self._cache.get_many(self._keys.values())
        found = {golden_id: stored[key] for golden_id, key in self._keys.items() if key in stored}
        return {golden_id: msgspec.convert(loads(data), list[Sample]) for golden_id, data in found.items()}

    async def save(self, trials: Sequence[Trial]) -> None:
        grown = [trial for trial in trials if trial.fresh_control]
        kept = {trial.golden_id: [sample for sample in trial.control if not sample.failed] for trial in grown}
        await self._cache.put({self._keys[golden_id]: dumps(s[-_KEPT:]) for golden_id, s in kept.items()})
