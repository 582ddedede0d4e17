from concurrent.futures import Future

import pytest

from perilune.crew import MAX_DEATHS, Crew, Member
from perilune.runtimes.hosting import LocalRuntime
from perilune_core.errors import RunFailed


class Idle:
    def step(self):
        return False

    def report(self):
        return None


def die(member):
    death = Future()
    death.set_exception(OSError())
    member.pending.append((death, None))


@pytest.mark.parametrize("busy", [False, True])
def test_only_deaths_at_work_without_progress_end_the_run(busy):
    faults = []
    crew = Crew(LocalRuntime(), lambda member, fault: faults.append(fault.cause))
    member = crew.add(Member("evaluator", "it", lambda: Idle, 60, lambda _: False, busy=busy))

    def kill_again_and_again():
        for _ in range(MAX_DEATHS):
            die(member)
            crew.tend(0)

    if busy:
        with pytest.raises(RunFailed, match="it fails each time"):
            kill_again_and_again()
    else:
        kill_again_and_again()
    assert faults == ["died"] * (MAX_DEATHS - busy)
