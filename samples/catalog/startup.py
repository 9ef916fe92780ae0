from itsdangerous import TimestampSigner
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine

from benzene import Services
from benzene_hosting import AppBuilder, Configuration, Startup
from benzene_hosting.aws import ApiGateway, AwsLambda
from benzene_hosting.azure import AzureFunctions, HttpTrigger
from benzene_hosting.http import Http
from benzene_hosting.limits import RateLimit
from benzene_hosting.sql import unit_of_work
from samples.catalog import products, sign_in, storage
from samples.catalog.browser import guide_browsers
from samples.catalog.settings import CatalogSettings


class CatalogStartup(Startup):
    def configure_services(self, services: Services, config: Configuration) -> None:
        services.add_settings(CatalogSettings, section="catalog")
        services.add_singleton(TimestampSigner, sign_in.session_signer)
        services.add_singleton(AsyncEngine, storage.open_database)
        services.add_scoped(AsyncConnection, unit_of_work)
        services.add_scoped(storage.ProductStore)

    def configure(self, app: AppBuilder, config: Configuration) -> None:
        app.use(RateLimit(limit=10, per=60, by="address", topics=["session:open"]))  # Slows guessing.
        app.use(guide_browsers)  # Before the authenticator, so that it sees the refusals.
        app.use(sign_in.SessionAuth())
        app.add_handlers(products, sign_in)

        # Each host runs the mount that it can. The settings of `Http` hold on all three.
        app.mount(Http(statuses={"see-other": 303}, max_upload_size=10 * 2**20))
        app.mount(AwsLambda(ApiGateway()))
        app.mount(AzureFunctions(HttpTrigger()))
