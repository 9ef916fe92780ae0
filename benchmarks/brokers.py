"""What the benchmarks of Kafka and RabbitMQ share: counting messages, sending them and FastStream's services."""

import asyncio
import gc
import importlib.util
import time
from contextlib import asynccontextmanager

from benchmarks import domain
from benchmarks.harness import report
from benchmarks.workload import BenchStartup, Order
from benzene import MessageSender
from benzene_hosting import HostBuilder

TOPIC, ROUNDS = "order:price", 5
#: A send is to meet either one.
SEND_TARGETS = {"bare": 0.9, "faststream": 2}


class Meter:
    """Times from the first message to the last, which leaves out connecting. CPU time covers every thread."""

    def __init__(self, count):
        self.count, self._seen, self.done = count, 0, asyncio.Event()

    def tick(self):
        self._seen += 1
        if self._seen == 1:
            self._began = time.perf_counter(), time.process_time()
        elif self._seen == self.count:
            self.rate = (self.count - 1) / (time.perf_counter() - self._began[0])
            self.cpu = (time.process_time() - self._began[1]) / (self.count - 1) * 1e6
            self.done.set()


async def compare(title, rivals, targets=None):
    """`rivals` gives each name its `run(meter)`, and how many messages to time."""
    if not importlib.util.find_spec("faststream"):
        print("FastStream is left out: pip install 'faststream[confluent,rabbit]'")
        rivals = {name: rival for name, rival in rivals.items() if not name.startswith("faststream")}
    meters = {name: [] for name in rivals}
    for _ in range(ROUNDS):
        for name, (run, count) in rivals.items():
            gc.collect()
            meters[name].append(meter := Meter(count))
            await run(meter)
    costs = {name: min(meter.cpu for meter in each) for name, each in meters.items()}
    rates = {name: max(meter.rate for meter in each) for name, each in meters.items()}
    report(f"{title}: CPU a message", costs, targets=targets)
    report(f"{title}: rate", rates, "msg/s", targets, higher_is_better=True)


def benzene(part):
    return HostBuilder(BenchStartup).with_config({"benzene:logging:level": "error"}).with_app(part)


def benzene_consumer(mount, meter, wait):
    async def handle(order: Order, pricing: domain.Pricing) -> None:
        pricing.total(order)
        if wait:
            await asyncio.sleep(wait)
        meter.tick()

    return benzene(lambda app: app.add_handler(handle, topic=TOPIC).mount(mount)).build("worker")


def faststream_pricing():
    """A unit of work for each call. Its dependencies are async, and its singletons globals: both are quicker."""
    from faststream import Depends

    async def unit_of_work():
        return domain.UnitOfWork(domain.STORE)

    async def pricing(work=Depends(unit_of_work)):  # noqa: B008
        return domain.Pricing(work, domain.CLOCK)

    return Depends(pricing)


def faststream_handler(meter, wait):
    async def handle(order: domain.PeerOrder, pricing=faststream_pricing()):  # noqa: B008
        pricing.total(order)
        if wait:
            await asyncio.sleep(wait)
        meter.tick()

    return handle


@asynccontextmanager
async def benzene_sender(sender, order):
    order = Order(**order.model_dump(by_alias=False))
    routed = benzene(lambda app: app.declare_event(TOPIC, Order).route_outbound(TOPIC, to=sender))
    async with routed.build() as host:
        messages = await host.get(MessageSender)

        async def send():
            assert (await messages.send(TOPIC, order)).is_successful

        yield send


async def compare_sends(senders, lines, at_once, count):
    """Each of `senders` takes an order, and is a context manager for a call that sends it and awaits the broker."""
    order = domain.PeerOrder.model_validate_json(domain.order_json(lines))

    def run_of(sender):
        async def run(meter):
            async def keep_sending():
                while not meter.done.is_set():
                    await send()
                    meter.tick()

            async with sender(order) as send:
                await send()  # Connects.
                await asyncio.gather(*(keep_sending() for _ in range(at_once)))

        return run

    rivals = {name: (run_of(sender), count) for name, sender in senders.items()}
    await compare(f"Send {lines:,} lines, {at_once} at a time", rivals, SEND_TARGETS)
