"""The actor that passes reports out of a Ray Train run. It has its own module, so that it starts without torch."""

import asyncio


class ReportChannel:
    def __init__(self) -> None:
        self._reports: asyncio.Queue[object] = asyncio.Queue()
        self._decisions: asyncio.Queue[bool] = asyncio.Queue()

    async def send_report(self, report: object) -> bool:
        """Block until the receiver decides, and return whether to continue training."""
        await self._reports.put(report)
        return await self._decisions.get()

    async def receive_report(self) -> object:
        return await self._reports.get()

    async def send_decision(self, should_continue: bool) -> None:
        await self._decisions.put(should_continue)
