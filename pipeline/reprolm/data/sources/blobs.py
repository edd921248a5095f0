"""Rows that hold a blob_id in place of their text, as The Stack v2's do."""

import gzip
import io
import os
import zlib
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import Any

import urllib3

from reprolm.core.errors import UserError
from reprolm.data.sources.columns import no_column
from reprolm.data.sources.records import MAX_RECORD, TOO_LONG, Bad
from reprolm.data.sources.retry import UNDER_WAY, Transient, gave_up, with_retries

# A blob is a few kilobytes, so the time goes on round trips.
_THREADS = 32


class BlobStore:
    """Fetches gzipped blobs from an S3 bucket, many at a time."""

    def __init__(self, name: str, url: str) -> None:
        # A probe for EC2's metadata service stalls everywhere else. On EC2, set this to false.
        os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
        import boto3
        import botocore.config

        self._what = f"sources.{name}.blobs, {url}"
        self._bucket, _, self._prefix = url.removeprefix("s3://").rstrip("/").partition("/")
        try:
            session = boto3.Session()
            config = botocore.config.Config(
                signature_version=None if session.get_credentials() else botocore.UNSIGNED,
                max_pool_connections=_THREADS,
                # The standard mode's threads share one quota, which an outage uses up in seconds.
                retries={"mode": "legacy", "max_attempts": UNDER_WAY},
            )
            self._client = session.client("s3", config=config)
        except (botocore.exceptions.BotoCoreError, ValueError) as error:
            raise UserError(f"{self._what}: {error}. Check the AWS_ variables.") from None

    def filled(self, items: Iterator[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
        """Yield the items in order, with each record's blob added as `text`."""
        waiting: deque[tuple[str, Future[Any]]] = deque()
        pool = ThreadPoolExecutor(_THREADS)
        try:
            for place, item in items:
                waiting.append((place, pool.submit(self._fill, item)))
                if len(waiting) > 2 * _THREADS:
                    place, future = waiting.popleft()
                    yield place, future.result()
            yield from ((place, future.result()) for place, future in waiting)
        finally:
            pool.shutdown(cancel_futures=True)

    def _fill(self, record: Any) -> Any:
        if not isinstance(record, dict):
            return record
        blob, encoding = record.get("blob_id"), record.get("src_encoding") or "utf-8"
        if not blob:
            return no_column("no_column", "blob_id", record)
        packed = with_retries(self._what, lambda: self._get(f"{self._prefix}/{blob}".lstrip("/")))
        if isinstance(packed, Bad):
            return packed
        try:
            data = gzip.open(io.BytesIO(packed)).read(MAX_RECORD + 1)  # noqa: SIM115
            if len(data) > MAX_RECORD:
                return TOO_LONG
            return record | {"text": data.decode(encoding).removeprefix("\ufeff")}
        except (OSError, EOFError, zlib.error, UnicodeError, LookupError):
            return Bad("bad_blob", f"{blob} is not gzipped {encoding}")

    def _get(self, key: str) -> bytes | Bad:
        from botocore.exceptions import BotoCoreError, ClientError, ParamValidationError

        try:
            answer = self._client.get_object(Bucket=self._bucket, Key=key)
        except ClientError as error:
            code = error.response["Error"]["Code"]
            status = error.response["ResponseMetadata"]["HTTPStatusCode"]
            if code == "NoSuchKey":
                return Bad("missing_blob", f"{key} is not in the bucket")
            if status == 429 or status >= 500:
                raise gave_up(self._what, f"S3 answered {code}") from None
            raise UserError(
                f"{self._what}: S3 answered {code}. Check the bucket, and set AWS_ACCESS_KEY_ID "
                "and AWS_SECRET_ACCESS_KEY to an account that may read it."
            ) from None
        except ParamValidationError:
            raise UserError(f"{self._what}: that is no bucket's name. Mend it.") from None
        except BotoCoreError as error:
            raise gave_up(self._what, type(error).__name__) from None
        # boto retries a request, but not a body that is cut while it is being read.
        try:
            with closing(answer["Body"]) as body:
                # Only a read with no size checks that the whole body arrived.
                return TOO_LONG if answer["ContentLength"] > MAX_RECORD else body.read()
        except (BotoCoreError, urllib3.exceptions.HTTPError) as error:
            raise Transient(type(error).__name__) from None
