"""Blobs in an S3 bucket. The endpoint and the credentials are boto3's own settings."""

import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import boto3
from boto3.exceptions import Boto3Error
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from rollmark.errors import InfraError
from rollmark.history.store.blobs import checked_key

THREADS = 16
CONFLICT_PAUSES = (0.05, 0.2, 1, 3, 5)  # seconds


class S3Blobs:
    def __init__(self, bucket: str, prefix: str) -> None:
        self.bucket = bucket
        self.prefix = f"{prefix}/" if prefix else ""

    @cached_property
    def client(self) -> Any:
        config = Config(
            connect_timeout=5,
            read_timeout=20,
            retries={"mode": "standard", "total_max_attempts": 3},
            max_pool_connections=THREADS,
            request_checksum_calculation="when_required",  # many S3 look-alikes refuse the newer checksums
            response_checksum_validation="when_required",
        )
        try:
            return boto3.Session().client("s3", config=config)
        except ValueError as error:  # a malformed endpoint
            raise InfraError(f"s3://{self.bucket}: {error}") from error

    def put(self, key: str, content: bytes | Path, *, overwrite: bool = True) -> None:
        with self._errors(key):
            if isinstance(content, Path) and overwrite:
                self.client.upload_file(str(content), **self._place(key))
                return
            body = content.read_bytes() if isinstance(content, Path) else content
            if overwrite:
                self.client.put_object(Body=body, **self._place(key))
            else:
                self._create(key, body)

    def add(self, new: Mapping[str, Path]) -> None:
        for key, path in new.items():
            self.put(key, path)

    def open(self, key: str) -> BinaryIO:
        with self._errors(key):
            return self.client.get_object(**self._place(key))["Body"]

    def read(self, keys: Sequence[str], tail: int | None = None) -> Iterator[bytes | None]:
        with self._errors(""):
            client = self.client  # made once, before the threads share it

        def read_one(key: str) -> bytes | None:
            part = {"Range": f"bytes=-{tail}"} if tail else {}
            try:
                with self._errors(key):
                    return client.get_object(**self._place(key), **part)["Body"].read()
            except FileNotFoundError:
                return None
            except EOFError:
                return b""

        with ThreadPoolExecutor(THREADS) as pool:
            yield from pool.map(read_one, keys)

    def stamps(self, folder: str) -> dict[str, str]:
        return self._listed(folder, "ETag")

    def sizes(self, folder: str) -> dict[str, int | None]:
        return self._listed(folder, "Size")

    def remove(self, keys: Sequence[str]) -> None:
        """One at a time: a request for many needs a checksum that many S3 look-alikes refuse."""
        with self._errors(""), ThreadPoolExecutor(THREADS) as pool:
            delete = self.client.delete_object
            list(pool.map(lambda key: delete(**self._place(key)), keys))

    def _listed(self, folder: str, field: str) -> dict[str, Any]:
        with self._errors(folder):
            pages = self.client.get_paginator("list_objects_v2").paginate(
                Bucket=self.bucket, Prefix=f"{self.prefix}{folder}/"
            )
            items = [item for page in pages for item in page.get("Contents", [])]
        return {item["Key"].removeprefix(self.prefix): item[field] for item in items}

    def _create(self, key: str, body: bytes) -> None:
        may_be_ours = False  # an earlier try, whose answer was lost
        for pause in (*CONFLICT_PAUSES, None):
            try:
                self.client.put_object(Body=body, IfNoneMatch="*", **self._place(key))
                return
            except ClientError as error:
                may_be_ours |= bool(error.response["ResponseMetadata"].get("RetryAttempts"))
                if _code(error) == "PreconditionFailed":
                    if may_be_ours and list(self.read([key])) == [body]:
                        return
                    raise FileExistsError(key) from None
                # S3's 409: another write of this key is under way, and may yet fail. boto3 does not retry it.
                if _code(error) != "ConditionalRequestConflict" or pause is None:
                    raise
                time.sleep(pause)

    def _place(self, key: str) -> dict[str, str]:
        return {"Bucket": self.bucket, "Key": self.prefix + checked_key(key)}

    @contextmanager
    def _errors(self, key: str) -> Iterator[None]:
        try:
            yield
        except (BotoCoreError, Boto3Error, ClientError) as error:
            if _code(error) == "NoSuchKey":
                raise FileNotFoundError(key) from None
            if _code(error) == "InvalidRange":  # the tail of an empty object
                raise EOFError(key) from None
            raise InfraError(f"s3://{self.bucket}/{self.prefix}: {error}") from error


def _code(error: Exception) -> str | None:
    return error.response.get("Error", {}).get("Code") if isinstance(error, ClientError) else None
