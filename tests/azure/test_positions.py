"""Two mounts of one application never keep the same position in a stream."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benzene import StartupError
from benzene_hosting import HostBuilder
from benzene_hosting.azure import (
    AzureFunctions,
    BlobCheckpoints,
    Connection,
    CosmosChangeFeed,
    CosmosTrigger,
    EventHubConsumer,
    EventHubTrigger,
    KafkaTrigger,
)
from tests.servers import require
from tests.support import startup

require("azure.eventhub", "azure.cosmos", "azure.functions")

HUBS = "Endpoint=sb://one.invalid/;SharedAccessKey=hunter2"
ACCOUNT = "AccountEndpoint=https://one.invalid:443/;AccountKey=hunter2"
APPLICATION_SETTINGS = {
    "EventHubConnection": HUBS,
    "Identity__fullyQualifiedNamespace": "ONE.invalid",
    "Elsewhere": HUBS.replace("one", "two"),
    "CosmosConnection": ACCOUNT,
    "Account__accountEndpoint": "https://one.invalid",
    "Name": "orders",
}


async def changed(batch: list[dict]) -> None: ...


def store(container):
    return BlobCheckpoints(connection_string="AccountName=a", container=container)


HUB = {"event_hub": "orders", "consumer_group": "$Default"}
FEED = {"handler": changed, "database": "shop", "container": "orders", "processor": "p"}
IN_MEMORY = {"checkpoints": BlobCheckpoints(), "checkpoint_in_memory": True}
SHARED = {
    EventHubConsumer: {**HUB, "connection_string": HUBS, "checkpoints": store("one")},
    EventHubTrigger: HUB,
    CosmosChangeFeed: {**FEED, "connection_string": ACCOUNT},
    CosmosTrigger: FEED,
    KafkaTrigger: {"bootstrap_servers": "a:1,b:1", "topic": "orders", "group_id": "g"},
}


def build(kind, second, first=None):
    mounts = [
        kind(name=name, **SHARED[kind] | changes)
        for name, changes in (("billing", first or {}), ("shipping", second))
    ]
    host = max(kind.hosts)
    mounts = [AzureFunctions(each) for each in mounts] if host == "functions" else mounts
    for number, mount in enumerate(mounts):
        mount.name = mount.name or f"functions{number}"
    application = startup(lambda app: [app.mount(mount) for mount in mounts])
    return HostBuilder(application).with_config(APPLICATION_SETTINGS).build(host)


@pytest.mark.parametrize(
    ("kind", "difference"),
    [
        *((kind, {}) for kind in SHARED),
        (EventHubConsumer, {"event_hub": "Orders", "consumer_group": "$default"}),
        (EventHubConsumer, {"connection_string": "SharedAccessKey=other;endpoint=sb://ONE.invalid"}),
        (EventHubConsumer, {"checkpoints": store("two")}),
        (EventHubConsumer, IN_MEMORY),
        (EventHubTrigger, {"connection": "Identity", "event_hub": "%Name%"}),
        (CosmosChangeFeed, {"lease_database": "shop", "start_from": "latest"}),
        (CosmosTrigger, {"connection": "Account", "container": "%Name%"}),
        (CosmosTrigger, {"processor": "q", "binding": {"lease_container_prefix": "p"}}),
        (KafkaTrigger, {"bootstrap_servers": "B:1, a:1", "topic": "%Name%"}),
    ],
)
def test_one_position_fails_start_up_however_it_is_spelt(kind, difference):
    with pytest.raises(StartupError) as caught:
        build(kind, difference)
    (problem,) = caught.value.problems
    assert "'billing'" in problem and "'shipping'" in problem and "of its own" in problem
    assert "hunter2" not in problem


@pytest.mark.parametrize(
    ("kind", "difference"),
    [
        (EventHubConsumer, {"consumer_group": "shipping"}),
        (EventHubConsumer, {"event_hub": "returns"}),
        (EventHubConsumer, {"connection_string": HUBS.replace("one", "two")}),
        (EventHubTrigger, {"consumer_group": "shipping"}),
        (EventHubTrigger, {"connection": "Elsewhere"}),
        (CosmosChangeFeed, {"processor": "P"}),
        (CosmosChangeFeed, {"container": "returns"}),
        (CosmosChangeFeed, {"lease_container": "other"}),
        (CosmosTrigger, {"processor": "q"}),
        (CosmosTrigger, {"binding": {"lease_database_name": "other"}}),
        (KafkaTrigger, {"group_id": "h"}),
        (KafkaTrigger, {"topic": "returns"}),
    ],
)
def test_different_positions_start(kind, difference):
    assert len(build(kind, difference).find_parts(kind)) == 2


def test_readers_with_no_store_take_nothing_from_each_other():
    assert len(build(EventHubConsumer, IN_MEMORY, IN_MEMORY).mounts) == 2


@settings(max_examples=50)
@given(
    st.sampled_from(["Endpoint=sb://", "AccountEndpoint=https://", " ENDPOINT=sb://"]),
    st.sampled_from(["one.invalid", "ONE.invalid/", "one.invalid:443/"]),
    st.lists(st.text("aB/+=:", max_size=8).map("SharedAccessKey={}".format), max_size=2),
    st.integers(0, 2),
)
def test_a_connection_string_leads_to_one_endpoint_however_it_is_spelt(name, address, others, place):
    text = ";".join([*others[:place], name + address, *others[place:]])
    assert Connection(connection_string=text).endpoint == "one.invalid"
