"""The most that a server can do: it reads the request, and sends an answer that was written at start-up."""

from pydantic_core import to_json

from benchmarks.everyday.shop import DATABASE, ORDERS, NewOrder, Orders, State, UnitOfWork


def make_app():
    orders = Orders(UnitOfWork(DATABASE))
    answers = {
        ("GET", f"/orders/{ORDERS[6].id}"): (200, to_json(ORDERS[6])),
        ("GET", "/orders"): (200, to_json(orders.page(State.OPEN, 10, 5))),
        ("POST", "/orders"): (
            201,
            to_json(orders.add(NewOrder(customer_name="Ada", total=12.5, state="paid"))),
        ),
    }

    async def app(scope, receive, send):
        if scope["type"] != "http":
            return
        while scope["method"] == "POST" and (await receive()).get("more_body"):
            pass
        code, body = answers[scope["method"], scope["path"]]
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": code, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    return app
