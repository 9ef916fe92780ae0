"""The samples and the gallery, each on a loopback port, for tools that know nothing of Benzene."""

import asyncio
import os
import sys
from contextlib import asynccontextmanager

import httpx

from benzene_hosting import HostBuilder
from samples.catalog import CatalogStartup
from samples.catalog.passwords import hash_password
from samples.orders import OrdersStartup
from samples.versioning import VersioningStartup
from tests.contract.gallery import KEY, GalleryStartup
from tests.support import ROOT

PASSWORD = "a password for tests"
STARTUPS = {
    "orders": OrdersStartup,
    "versioning": VersioningStartup,
    "catalog": CatalogStartup,
    "gallery": GalleryStartup,
}


@asynccontextmanager
async def served(name, folder):
    """Its address, and the headers of a known caller. Its OpenAPI document is `openapi.json` in the folder."""
    config = {"benzene:http:port": 0}
    if name in ("orders", "catalog"):
        config[f"{name}:connection_string"] = f"sqlite+aiosqlite:///{folder}/{name}.db"
    if name == "catalog":
        config |= {"catalog:password_hash": hash_password(PASSWORD), "catalog:secret_key": "k" * 32}
    async with HostBuilder(STARTUPS[name]).with_config(config).build("server") as host:
        url = f"http://127.0.0.1:{next(each.port for each in host.mounts if each.transport == 'http')}"
        headers = KEY if name == "gallery" else {}
        async with httpx.AsyncClient(base_url=url, trust_env=False) as http:
            if name == "catalog":
                signed_in = await http.post("/sign-in", json={"password": PASSWORD})
                headers = {"cookie": signed_in.headers["set-cookie"].partition(";")[0]}
            document = await http.get("/benzene/spec?type=openapi", headers=headers)
        (folder / "openapi.json").write_bytes(document.raise_for_status().content)
        yield url, headers


async def run_tool(folder, *command, **variables):
    """Run a Python module in the folder, and give what it printed."""
    scripts = os.path.dirname(sys.executable)
    variables |= {"PYTHONPATH": str(ROOT), "NO_PROXY": "*", "PATH": scripts + os.pathsep + os.environ["PATH"]}
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", *command),
        cwd=folder,
        env=os.environ | variables,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    output = (await process.communicate())[0].decode()
    assert process.returncode == 0, output
    return output
