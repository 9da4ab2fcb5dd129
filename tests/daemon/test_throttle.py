import asyncio

import pytest

from spooler.daemon import throttle


@pytest.fixture
def work(monkeypatch):
    """Spends time on a clock that nothing else moves."""
    clock = [0.0]
    monkeypatch.setattr(throttle, "monotonic", lambda: clock[0])
    return lambda seconds: clock.__setitem__(0, clock[0] + seconds)


def test_a_light_call_passes_a_flood_of_heavy_ones(work):
    finished = []

    async def call(who, steps, cost):
        for _ in range(steps):
            work(cost)
            await asyncio.sleep(0)
        finished.append(who)

    async def main():
        shared = throttle.Throttle()

        async def paced(uid, *arguments):
            await shared.pace(uid, call(*arguments))

        flood = [paced(1, number, 1, throttle.SLICE_SECONDS) for number in range(30)]
        await asyncio.gather(*flood, paced(2, "light", 10, 0))

    asyncio.run(main())
    assert finished.index("light") < 10
    assert len(finished) == 31


def test_a_resting_call_can_be_cancelled_and_cleans_up(work):
    cleaned = []

    async def call():
        try:
            work(1000)
            await asyncio.sleep(0)
        finally:
            cleaned.append(True)

    async def paced():
        await throttle.Throttle().pace(1, call())

    async def main():
        task = asyncio.create_task(paced())
        for _ in range(3):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled()

    assert asyncio.run(main())
    assert cleaned == [True]


def test_a_paced_call_times_out_fails_and_returns_as_any_other(work):
    async def call():
        work(throttle.SLICE_SECONDS)
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0):
                await asyncio.Event().wait()
        with pytest.raises(ZeroDivisionError):
            await asyncio.to_thread(divmod, 1, 0)
        return "result"

    assert asyncio.run(throttle.Throttle().pace(1, call())) == "result"


def test_closing_a_paced_call_closes_the_call_and_needs_no_event_loop(work):
    cleaned = []

    async def call():
        try:
            await asyncio.sleep(0)
        finally:
            work(1000)
            cleaned.append(True)

    paced = throttle.Throttle().pace(1, call())
    paced.send(None)
    paced.close()
    assert cleaned == [True]
