"""The workload as a Lambda function on each framework, as its documentation advises.

Run as a module, it is one contender's process: it answers a first event, then times a round for each request.
"""

import json
import sys
import time


class Context:
    function_name = aws_request_id = "benchmark"

    def get_remaining_time_in_millis(self):
        return 30_000


def benzene():
    from benchmarks.workload import BenchStartup, PriceOrder
    from benzene_hosting.aws import ApiGateway, AwsLambda, DynamoDbStreams, Sqs, lambda_handler

    class PriceChange(PriceOrder):
        """The same work, without the route."""

    class Function(BenchStartup):
        def configure(self, app, config):
            super().configure(app, config)
            app.add_handler(PriceChange, topic="orders:INSERT")
            # The peers return `batchItemFailures` too.
            batches = Sqs(report_failures=True), DynamoDbStreams(report_failures=True)
            app.mount(AwsLambda(ApiGateway(), *batches))

    return lambda_handler(Function)


def powertools(asynchronous=False):
    from aws_lambda_powertools.event_handler import APIGatewayHttpResolver
    from aws_lambda_powertools.utilities import batch

    from benchmarks.domain import PeerOrder, PeerReceipt, price_by_hand

    app = APIGatewayHttpResolver(enable_validation=True)

    @app.post("/orders", status_code=201)
    def create(order: PeerOrder) -> PeerReceipt:
        return price_by_hand(order)

    def on_message(record):
        return price_by_hand(PeerOrder.model_validate_json(record.body))

    def on_change(record):
        return price_by_hand(PeerOrder.model_validate(record.dynamodb.new_image))

    async def on_message_async(record):
        return price_by_hand(PeerOrder.model_validate_json(record.body))

    queue = (batch.AsyncBatchProcessor if asynchronous else batch.BatchProcessor)(batch.EventType.SQS)
    stream = batch.BatchProcessor(batch.EventType.DynamoDBStreams)

    def handler(event, context):
        if "Records" not in event:
            return app.resolve(event, context)
        if "dynamodb" in event["Records"][0]:
            return batch.process_partial_response(event, on_change, stream, context)
        if asynchronous:
            return batch.async_process_partial_response(event, on_message_async, queue, context)
        return batch.process_partial_response(event, on_message, queue, context)

    return handler


def powertools_async():
    return powertools(asynchronous=True)


def benzene_waiting():
    import asyncio

    from benchmarks.domain import Pricing
    from benchmarks.workload import BenchStartup, Order, Receipt
    from benzene import Result
    from benzene_hosting.aws import AwsLambda, Sqs, lambda_handler

    async def create(request: Order, pricing: Pricing) -> Result[Receipt]:
        await asyncio.sleep(0)
        return Result.created(Receipt(customer_id=request.customer_id, total=pricing.total(request)))

    class Function(BenchStartup):
        def configure(self, app, config):
            app.add_handler(create, topic="order:create").mount(AwsLambda(Sqs(report_failures=True)))

    return lambda_handler(Function)


def powertools_waiting():
    import asyncio

    from aws_lambda_powertools.utilities import batch

    from benchmarks.domain import PeerOrder, price_by_hand

    async def on_message(record):
        order = PeerOrder.model_validate_json(record.body)
        await asyncio.sleep(0)
        return price_by_hand(order)

    queue = batch.AsyncBatchProcessor(batch.EventType.SQS)
    return lambda event, context: batch.async_process_partial_response(event, on_message, queue, context)


def benzene_one(trigger):
    """A function with one trigger, which logs a line for each order."""
    from logging import Logger

    from benchmarks.domain import Clock, PeerOrder, PeerReceipt, Pricing, Store, UnitOfWork
    from benzene import Result
    from benzene_hosting import Startup, aws

    async def create(request: PeerOrder, pricing: Pricing, logger: Logger) -> Result[PeerReceipt]:
        logger.info("Pricing an order")
        return Result.created(PeerReceipt(customer_id=request.customer_id, total=pricing.total(request)))

    if trigger == "http":
        from benzene_hosting.http import http_endpoint

        create, source = http_endpoint("POST", "/orders")(create), aws.ApiGateway()
    else:
        source = aws.Sqs(report_failures=True)

    class Function(Startup):
        def configure_services(self, services, config):
            services.add_singleton(Store)
            services.add_singleton(Clock)
            services.add_scoped(UnitOfWork)
            services.add_scoped(Pricing)

        def configure(self, app, config):
            app.add_handler(create, topic="order:create").mount(aws.AwsLambda(source))

    return aws.lambda_handler(Function)


def powertools_one(trigger):
    from aws_lambda_powertools import Logger

    if trigger == "http":
        from aws_lambda_powertools.event_handler import APIGatewayHttpResolver
    else:
        # Once pydantic has been imported, this also loads the models of every AWS event.
        from aws_lambda_powertools.utilities import batch

    from benchmarks.domain import PeerOrder, PeerReceipt, price_by_hand

    logger = Logger(stream=sys.stderr)

    def create(order: PeerOrder) -> PeerReceipt:
        logger.info("Pricing an order")
        return price_by_hand(order)

    if trigger == "http":
        app = APIGatewayHttpResolver(enable_validation=True)
        app.post("/orders", status_code=201)(create)
        return app.resolve

    def on_message(record):
        return create(PeerOrder.model_validate_json(record.body))

    queue = batch.BatchProcessor(batch.EventType.SQS)
    return lambda event, context: batch.process_partial_response(event, on_message, queue, context)


def mangum():
    import asyncio

    from mangum import Mangum

    from benchmarks.asgi_peers import fastapi_app

    asyncio.set_event_loop(asyncio.new_event_loop())
    return Mangum(fastapi_app(), lifespan="off")


def upstream():
    from benzene.aws import AwsLambdaApp, to_lambda_handler
    from benzene.core import Registry, message
    from benzene.http import HttpRouter, http_endpoint

    from benchmarks.domain import PeerOrder, price_by_hand
    from benzene.results import Result

    @http_endpoint("POST", "/orders")
    @message("order:create")
    async def create(request: PeerOrder) -> Result:
        return Result.created(price_by_hand(request))

    return to_lambda_handler(AwsLambdaApp(HttpRouter().add(create), Registry().add(create)))


def serve(name, *arguments):
    handler, context = globals()[name](*arguments), Context()
    for line in sys.stdin:
        calls, event = json.loads(line)
        began = time.process_time()
        for _ in range(calls):
            reply = handler(event, context)
        ended = time.process_time()
        assert reply.get("statusCode") == 201 or reply["batchItemFailures"] == [], reply
        print((ended - began) / calls * 1e6, ended * 1e3, flush=True)


if __name__ == "__main__":
    serve(*sys.argv[1:])
