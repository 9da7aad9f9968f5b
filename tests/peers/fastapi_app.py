"""A FastAPI app whose routes answer with what they received. Prints its port; exits when its input closes."""

import os
import socket
import sys
import threading
from typing import Annotated, Literal

import uvicorn
from fastapi import Body, FastAPI, Form, Header, Query, UploadFile
from pydantic import BaseModel, Field

app = FastAPI(generate_unique_id_function=lambda route: route.name)


class Line(BaseModel):
    title: str
    count: int = Field(gt=0)


class Order(BaseModel):
    id: int
    note: str | None = "unset"
    lines: list[Line] = []


class Node(BaseModel):
    name: str
    children: list["Node"] = []


@app.get("/shops/{shop}/items")
def find_items(
    shop: str,
    ids: Annotated[list[int] | None, Query()] = None,
    text: str | None = None,
    in_stock: bool = True,
    price: float = 1,
    order: Literal["on", "off"] = "on",
):
    return {"shop": shop, "ids": ids, "text": text, "in_stock": in_stock, "price": price, "order": order}


@app.patch("/orders/{id}")
def change_order(id: int, order: Order):
    return {"id": id, "body": order.model_dump(exclude_unset=True)}


@app.post("/numbers", status_code=201)
def add_numbers(numbers: Annotated[list[int], Body()]):
    return {"body": numbers}


@app.put("/tree")
def put_tree(tree: Node):
    return {"body": tree.model_dump(exclude_unset=True)}


@app.post("/signup")
def sign_up(name: Annotated[str, Form()], tags: Annotated[list[str], Form()], news: Annotated[bool, Form()]):
    return {"body": {"name": name, "tags": tags, "news": news}}


@app.post("/upload")
def upload(file: UploadFile, caption: Annotated[str, Form()]):
    return {"body": {"file": file.file.read().decode(), "caption": caption}}


@app.get("/tenant")
def read_tenant(x_tenant: Annotated[str, Header()]):
    return {"x-tenant": x_tenant}


def exit_when_input_closes():
    sys.stdin.read()
    os._exit(0)


if __name__ == "__main__":
    threading.Thread(target=exit_when_input_closes, daemon=True).start()
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
