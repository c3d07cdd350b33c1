"""One load test from its first request to its result, saved after every step."""

import asyncio
import json
import math
from dataclasses import dataclass
from pathlib import Path

from gpuplan.core.files import write_whole
from gpuplan.core.results import Notice
from gpuplan.core.runs import Api
from gpuplan.core.units import duration, figure
from gpuplan.simulation import calibration
from gpuplan.simulation.evidence import observations
from gpuplan.tester.client import Client
from gpuplan.tester.handshake import Handshake
from gpuplan.tester.replay import compared
from gpuplan.tester.schedules import longest, sample_of
from gpuplan.tester.search import LONGEST, Search
from gpuplan.tester.session import Session
from gpuplan.verbs.loadtest.live import LiveTable
from gpuplan.verbs.loadtest.result import LoadTest, summarise
from gpuplan.verbs.loadtest.workload import Options, Workload


@dataclass(frozen=True)
class Conduct:
    spec: Options
    work: Workload
    file: Path | None
    table: LiveTable

    async def run(self, root: str, api: Api | None) -> Session:
        spec, work, sent, client = self.spec, self.work, self.work.lengths, Client(root)
        # The end is left for the last step's figures and the file.
        deadline_s = asyncio.get_running_loop().time() + 0.97 * spec.max_time
        handshake = Handshake(client, spec.max_rate, 0.8 * spec.max_time)

        async def fits(prompt: int, output: int) -> bool:
            within = prompt + output < 0.99 * (spec.context or math.inf)
            return within and not await handshake.why_not(round(1.01 * prompt) + 4, output)

        async with client.http:
            self.table.say(f"Sending {root} at most {self._most_load()}. It may be overloaded.")
            server = await handshake.meet(spec.model, api, sent.prompt_tokens, longest(sent))
            slowest_s = handshake.token_s * min(sample_of(sent)[0].max(), 20 * sent.prompt_tokens)
            limits, watch = (spec.max_rate, deadline_s, slowest_s), (self.table.during, self._after)
            session = Session(server, client.send, handshake.scrape, spec.slo, *limits, *watch)
            self.table.start(server, self.file)
            if "ignore_eos" not in client.extras:
                message = "The server refuses ignore_eos, so it could end answers early."
                work.notices.append(Notice("ignore_eos", message))
            if work.stretch is not None:
                due_s = work.stretch.schedule.due_s
                await session.run(work.stretch.schedule, "replay", (len(due_s) - 1) / due_s[-1])
            if self._rates_rps:
                await Search(session, sent).run_rates(self._rates_rps)
            elif work.fitted is None and session.left_s > 1 and not session.server_is_down:
                await Search(session, sent).explore(fits)
        return session

    @property
    def _rates_rps(self) -> list[float]:
        """In place of a search. The rate of a replay is its own."""
        return [] if self.work.stretch else sorted(set(self.spec.rate))

    def _most_load(self) -> str:
        spec, work, lengths = self.spec, self.work, self.work.lengths
        rate_rps = max(self._rates_rps, default=spec.max_rate)
        load = f"{figure(rate_rps)} req/s for {duration(spec.max_time)}"
        requests, tokens = math.ceil(rate_rps * spec.max_time), float(sum(longest(lengths)))
        if work.stretch is not None and work.fitted is not None:
            requests = len(due_s := work.stretch.schedule.due_s)
            load = f"{duration(due_s[-1])} of the log, and a few trial requests"
        elif not self._rates_rps:
            tokens = max(tokens, LONGEST * (lengths.prompt_tokens + lengths.output_tokens))
        tokens = min(tokens, spec.context or math.inf)
        return f"{load}: {requests:,} requests of up to about {tokens:,.0f} tokens"

    def _after(self, session: Session) -> None:
        self._save(summarise(session, self.work.notices, None, finished=False))
        self.table.add(session.runs[-1], session.steps[-1])

    def finish(self, session: Session) -> LoadTest:
        notices, replay, fitted = list(self.work.notices), None, self.work.fitted
        if self.work.stretch is not None:
            if fitted is None and observations(others := session.steps[1:]):
                fitted = calibration.calibrate(others)[0]
            replay = compared(self.work.stretch, session.runs[0], fitted, session.slo)
            if fitted is None:
                cause = "no step was left to predict the replay from"
                notices.append(Notice("poor_fit", f"{cause}; raise --max-time, or give --tests"))
            else:
                notices += [calibration.model_assumption(fitted), *calibration.model_doubts(fitted)]
            if session.runs[0].stopped and not session.runs[0].lost_the_server:
                cause = "the replay was stopped early, as it swamped the server"
                notices.append(Notice("short_run", f"{cause}; slow it with --rate"))
        return self._save(summarise(session, notices, replay, finished=True))

    def _save(self, result: LoadTest) -> LoadTest:
        if self.file is not None:
            write_whole(self.file, json.dumps(result.to_dict(), allow_nan=False) + "\n")
        return result
