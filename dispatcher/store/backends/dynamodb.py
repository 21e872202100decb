"""The shared store: one on-demand DynamoDB table, for any number of machines."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from botocore import exceptions
from botocore.config import Config

from dispatcher.aws_clients import default_client
from dispatcher.errors import StoreError
from dispatcher.store.backends.compression import compress, decompress
from dispatcher.store.protocol import (
    ANY,
    Add,
    Conflict,
    Delete,
    Index,
    Item,
    Key,
    Put,
    Range,
    Transient,
    Unreachable,
    Write,
)

if TYPE_CHECKING:
    from boto3 import Session

TTL_ATTRIBUTE = "expires_at"
WAKE_ATTRIBUTE = "wake"
PLAIN_UP_TO = 400
"""A body this short leaves its item within one write unit, and so stays legible in the console."""
# Retrying is done above this seam, where a repeated commit is recognised.
_CONFIG = Config(
    connect_timeout=2,
    read_timeout=5,
    retries={"total_max_attempts": 1},
    max_pool_connections=32,
    parameter_validation=False,
)
_TRANSIENT = {
    "InternalServerError",
    "ProvisionedThroughputExceededException",
    "RequestLimitExceeded",
    "ServiceUnavailable",
    "ThrottlingException",
    "TransactionCanceledException",
    "TransactionConflictException",
    "TransactionInProgressException",
}


def key_attributes(index: Index | None) -> tuple[str, str]:
    return (f"{index}_pk", f"{index}_sk") if index else ("pk", "sk")


def _key_schema(index: Index | None) -> list[dict[str, str]]:
    partition, sort = key_attributes(index)
    return [
        {"AttributeName": partition, "KeyType": "HASH"},
        {"AttributeName": sort, "KeyType": "RANGE"},
    ]


# `store init` creates this table, and both stacks must match it.
DEFINITION: dict[str, Any] = {
    "BillingMode": "PAY_PER_REQUEST",
    "KeySchema": _key_schema(None),
    "AttributeDefinitions": [
        {"AttributeName": name, "AttributeType": "S"}
        for index in (None, *Index)
        for name in key_attributes(index)
    ],
    # With keys only, a write that leaves an entry as it was costs that index nothing.
    "GlobalSecondaryIndexes": [
        {
            "IndexName": str(index),
            "KeySchema": _key_schema(index),
            "Projection": {"ProjectionType": "KEYS_ONLY"},
        }
        for index in Index
    ],
    "StreamSpecification": {"StreamEnabled": True, "StreamViewType": "NEW_IMAGE"},
}


class DynamoStore:
    def __init__(self, table: str, aws: "Session | None" = None) -> None:
        self.table, self.aws = table, aws
        self.before_commit: Callable[[], None] = lambda: None
        with self._translating_errors():
            self.client: Any = (
                aws.client("dynamodb", config=_CONFIG)
                if aws
                else default_client("dynamodb", _CONFIG)
            )

    def create_table(self) -> None:
        """Create the table, or finish creating it."""
        with self._translating_errors():
            try:
                self.client.describe_table(TableName=self.table)
            except self.client.exceptions.ResourceNotFoundException:
                self.client.create_table(TableName=self.table, **DEFINITION)
            waiter = self.client.get_waiter("table_exists")
            waiter.wait(TableName=self.table, WaiterConfig={"Delay": 2, "MaxAttempts": 150})
            ttl = self.client.describe_time_to_live(TableName=self.table)["TimeToLiveDescription"]
            if ttl["TimeToLiveStatus"] == "DISABLED":
                self.client.update_time_to_live(
                    TableName=self.table,
                    TimeToLiveSpecification={"Enabled": True, "AttributeName": TTL_ATTRIBUTE},
                )

    def get(self, keys: Collection[Key]) -> dict[Key, Item]:
        wanted = [_key(key) for key in set(keys)]
        found = []
        while wanted:
            request = {self.table: {"Keys": wanted[:100], "ConsistentRead": True}}
            with self._translating_errors():
                # If it can read none of the keys it raises, so this loop always advances.
                reply = self.client.batch_get_item(RequestItems=request)
            found += reply["Responses"].get(self.table, [])
            unread = reply.get("UnprocessedKeys", {}).get(self.table, {}).get("Keys", [])
            wanted = wanted[100:] + unread
        return {item.key: item for item in map(_item, found)}

    def read(self, span: Range) -> list[Item]:
        return [_item(row) for row in self._query(None, span)]

    def read_index(self, index: Index, span: Range) -> list[str]:
        _, sort = key_attributes(index)
        return [row[sort]["S"] for row in self._query(index, span)]

    def commit(self, writes: Sequence[Write], version: str) -> None:
        self.before_commit()
        actions = [self._action(write, version) for write in writes]
        with self._translating_errors():
            try:
                # A transaction costs twice as much, but its token lets DynamoDB know a repeat.
                if len(writes) == 1 and isinstance(writes[0], Put) and not writes[0].once:
                    self.client.put_item(**actions[0]["Put"])
                else:
                    self.client.transact_write_items(
                        TransactItems=actions, ClientRequestToken=version
                    )
            except self.client.exceptions.ConditionalCheckFailedException:
                raise Conflict([writes[0].key]) from None
            except self.client.exceptions.TransactionCanceledException as error:
                reasons = error.response.get("CancellationReasons", [])
                codes = {w.key: r.get("Code") for w, r in zip(writes, reasons, strict=False)}
                if failed := [k for k, code in codes.items() if code == "ConditionalCheckFailed"]:
                    raise Conflict(failed) from None
                raise

    def everything(self, after: Key | None = None) -> Iterator[Item]:
        start = after and _key(after)
        while True:
            rest = {"ExclusiveStartKey": start} if start else {}
            with self._translating_errors():
                page = self.client.scan(TableName=self.table, ConsistentRead=True, **rest)
            yield from map(_item, page["Items"])
            if not (start := page.get("LastEvaluatedKey")):
                return

    def expire(self, now: int) -> None:
        """DynamoDB deletes expired items by itself."""

    def _query(self, index: Index | None, span: Range) -> list[Any]:
        if span.low > span.high:
            return []
        partition, sort = key_attributes(index)
        request: dict[str, Any] = {
            "TableName": self.table,
            "KeyConditionExpression": f"{partition} = :p AND {sort} BETWEEN :low AND :high",
            "ExpressionAttributeValues": {
                ":p": {"S": span.partition},
                ":low": {"S": span.low},
                ":high": {"S": span.high},
            },
            "ScanIndexForward": not span.reverse,
            **({"IndexName": str(index)} if index else {"ConsistentRead": True}),
        }
        rows: list[Any] = []
        while len(rows) < span.limit:
            with self._translating_errors():
                reply = self.client.query(**request, Limit=span.limit - len(rows))
            rows += reply["Items"]
            if "LastEvaluatedKey" not in reply:
                break
            request["ExclusiveStartKey"] = reply["LastEvaluatedKey"]
        return rows

    def _action(self, write: Write, version: str) -> dict[str, Any]:
        target = {"TableName": self.table, "Key": _key(write.key)}
        if isinstance(write, Add):
            return {"Update": target | _addition(write, version)}
        condition = _condition(write.expected)
        if isinstance(write, Put):
            return {"Put": {"TableName": self.table, "Item": _row(write, version), **condition}}
        return {"Delete" if isinstance(write, Delete) else "ConditionCheck": target | condition}

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        store = f"the store dynamodb://{self.table}"
        try:
            yield
        except exceptions.ClientError as error:
            code, text = (error.response["Error"].get(part, "") for part in ("Code", "Message"))
            if code == "ResourceNotFoundException":
                raise StoreError(
                    f"There is no table {self.table!r} in {self.client.meta.region_name}. "
                    "Correct its name or the region, or create it with `dispatcher store init`."
                ) from error
            if code in _TRANSIENT or error.response["ResponseMetadata"]["HTTPStatusCode"] >= 500:
                raise Transient(f"Cannot use {store} now: {code}: {text}. Try again.") from error
            raise StoreError(
                f"Cannot use {store}: {code}: {text}. "
                "Check your AWS credentials, their permissions, and that it is dispatcher's table."
            ) from error
        except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
            raise Unreachable(
                f"Cannot reach {store}: {error}. Check the network and AWS_ENDPOINT_URL."
            ) from error
        except exceptions.BotoCoreError as error:
            raise StoreError(
                f"Cannot use {store}: {str(error).rstrip('.')}. "
                "Set AWS_PROFILE, or AWS_DEFAULT_REGION and credentials."
            ) from error


def _key(key: Key, index: Index | None = None) -> dict[str, Any]:
    return {name: {"S": value} for name, value in zip(key_attributes(index), key, strict=True)}


def _item(row: dict[str, Any]) -> Item:
    version, stored = row.get("version", {}).get("S", ""), row.get("body", {})
    body = decompress(stored["B"]) if "B" in stored else stored.get("S", "")
    total = int(row.get("total", {}).get("N", 0))
    expires_at = int(row[TTL_ATTRIBUTE]["N"]) if TTL_ATTRIBUTE in row else None
    return Item(Key(row["pk"]["S"], row["sk"]["S"]), version, body, total, expires_at)


def _row(put: Put, version: str) -> dict[str, Any]:
    is_compressed = put.may_compress and len(put.body) > PLAIN_UP_TO
    body = {"B": compress(put.body)} if is_compressed else {"S": put.body}
    row = _key(put.key) | {"version": {"S": version}, "body": body}
    for index, entry in put.indexes.items():
        row |= _key(entry, index)
    if put.expires_at is not None:
        row[TTL_ATTRIBUTE] = {"N": str(put.expires_at)}
    if put.wake:
        row[WAKE_ATTRIBUTE] = {"S": "1"}
    return row


def _condition(expected: str | None) -> dict[str, Any]:
    if expected == ANY:
        return {}
    if expected is None:
        return {"ConditionExpression": "attribute_not_exists(pk)"}
    return {
        "ConditionExpression": "version = :expected",
        "ExpressionAttributeValues": {":expected": {"S": expected}},
    }


def _addition(add: Add, version: str) -> dict[str, Any]:
    values = {":amount": {"N": str(add.amount)}, ":version": {"S": version}}
    update: dict[str, Any] = {
        "UpdateExpression": "SET version = :version ADD #total :amount",
        "ExpressionAttributeNames": {"#total": "total"},
        "ExpressionAttributeValues": values,
    }
    conditions = []
    if add.at_most is not None:
        values[":room"] = {"N": str(add.at_most - add.amount)}
        from_zero = " OR attribute_not_exists(#total)" if add.amount <= add.at_most else ""
        conditions.append("#total <= :room" + from_zero)
    if versioned := _condition(add.expected):
        values |= versioned.get("ExpressionAttributeValues", {})
        conditions.append(versioned["ConditionExpression"])
    if conditions:
        update["ConditionExpression"] = " AND ".join(f"({part})" for part in conditions)
    return update
