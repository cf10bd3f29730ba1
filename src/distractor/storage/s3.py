"""A store on S3 or MinIO. Credentials, region and endpoint come only from the standard AWS settings."""

import io
import os
import re
import tempfile
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from email.utils import parsedate_to_datetime
from functools import partial
from pathlib import Path
from typing import Any

import boto3
from boto3.exceptions import Boto3Error
from boto3.s3.transfer import TransferConfig
from botocore import exceptions
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from s3transfer.exceptions import RetriesExceededError, S3DownloadFailedError, S3ValidationError

from distractor.errors import BadInputError, WorkFailedError
from distractor.storage.base import Store

_MAX_ATTEMPTS, _BOTOCORE_ATTEMPTS, _MAX_BACKOFF_SECONDS = 12, 3, 10
_CHECK_CONFIG = Config(connect_timeout=3, read_timeout=5, retries={"mode": "standard", "total_max_attempts": 2})
_SINGLE_THREADED = TransferConfig(use_threads=False)
_CONTENT_TYPES = {"html": "text/html; charset=utf-8", "png": "image/png", "svg": "image/svg+xml"}

_ERROR_MESSAGES = {
    "NoSuchBucket": "the bucket does not exist",
    "InvalidBucketName": "that is not a valid bucket name",
    "InvalidAccessKeyId": "the access key (AWS_ACCESS_KEY_ID) is unknown",
    "SignatureDoesNotMatch": "the secret key (AWS_SECRET_ACCESS_KEY) is wrong",
    "ExpiredToken": "the session token has expired",
    "AccessDenied": "access is denied",
    "403": "access is denied",
    "400": "the request was rejected, possibly because the session token has expired",  # HEAD responses have no body
}


class S3Store(Store):
    def __init__(self, location: str, check: bool = True) -> None:
        self.location = location.rstrip("/")
        self._bucket, _, self._prefix = f"{self.location}/".removeprefix("s3://").partition("/")
        if "@" in self._bucket or ":" in self._bucket:
            raise BadInputError("An s3:// location must not contain credentials. Set them in the environment.")
        self._download_directory: tempfile.TemporaryDirectory[str] | None = None
        self._lock = threading.Lock()
        self._local_paths: dict[tuple[str, str], Path] = {}
        max_attempts = int(os.environ.get("AWS_MAX_ATTEMPTS", _MAX_ATTEMPTS))
        retries = {"mode": "standard", "total_max_attempts": min(max_attempts, _BOTOCORE_ATTEMPTS)}
        try:
            session = boto3.session.Session()
            self._client = session.client("s3", config=Config(connect_timeout=10, retries=retries))
        except (BotoCoreError, ValueError) as error:
            raise BadInputError(f"The AWS settings are invalid: {_redact_passwords(error)}") from None
        self._client.meta.events.register_last("needs-retry.s3", partial(_get_retry_delay, max_attempts))
        if check:
            with self._translate_errors("", error_type=BadInputError):
                check_client = session.client("s3", config=_CHECK_CONFIG)
                check_client.list_objects_v2(Bucket=self._bucket, Prefix=self._prefix, MaxKeys=1)

    def read(self, key: str) -> bytes:
        content = io.BytesIO()
        with self._translate_errors(key):  # unlike get_object, a transfer also retries an interrupted body
            self._client.download_fileobj(self._bucket, self._prefix + key, content, Config=_SINGLE_THREADED)
        return content.getvalue()

    def download(self, key: str, destination: Path) -> None:
        destination.parent.mkdir(parents=True, exist_ok=True)
        with self._translate_errors(key):
            self._client.download_file(self._bucket, self._prefix + key, str(destination))

    def fetch(self, key: str) -> Path:
        version = key, self._head_object(key)["ETag"]
        if version not in self._local_paths:
            with self._lock:  # parts are fetched by several threads
                self._download_directory = self._download_directory or tempfile.TemporaryDirectory(prefix="distractor-")
            self.download(key, path := Path(self._download_directory.name, uuid.uuid4().hex))
            self._local_paths[version] = path
        return self._local_paths[version]

    def get_age(self, key: str) -> float:
        """Return the seconds since the key was written, using only the server's clock."""
        head = self._head_object(key)
        now = parsedate_to_datetime(head["ResponseMetadata"]["HTTPHeaders"]["date"])
        return float((now - head["LastModified"]).total_seconds())

    def get_size(self, key: str) -> int:
        return int(self._head_object(key)["ContentLength"])

    def list_names(self, directory: str = "") -> list[str]:
        prefix = self._prefix + (f"{directory}/" if directory else "")
        keys: set[str] = set()
        for page in self._list_pages(Prefix=prefix, Delimiter="/"):
            keys.update(item["Key"] for item in page.get("Contents", ()))
            keys.update(item["Prefix"] for item in page.get("CommonPrefixes", ()))
        return sorted({name for key in keys if (name := key[len(prefix) :].rstrip("/"))[:1] not in ("", ".")})

    def list_versions(self, prefix: str = "") -> dict[str, str]:
        """Map every key that starts with `prefix`, at any depth, to a version that changes with the object."""
        items = (item for page in self._list_pages(Prefix=self._prefix + prefix) for item in page.get("Contents", ()))
        return {item["Key"][len(self._prefix) :]: f"{item['ETag']} {item['Size']}" for item in items}

    @contextmanager
    def open_atomic_write(self, key: str) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="distractor-") as directory:
            yield (path := Path(directory, "partial"))
            content_type = _CONTENT_TYPES.get(key.split(".")[-1])
            extra_args = content_type and {"ContentType": content_type}
            with self._translate_errors(key), path.open("rb") as file:  # multipart if large, and atomic
                self._client.upload_fileobj(file, self._bucket, self._prefix + key, extra_args)

    def create(self, key: str, content: bytes) -> bool:
        with self._translate_errors(key):
            try:
                self._client.put_object(Bucket=self._bucket, Key=self._prefix + key, Body=content, IfNoneMatch="*")
            except ClientError as error:
                if error.response["Error"]["Code"] not in ("PreconditionFailed", "ConditionalRequestConflict"):
                    raise
                # If only the response was lost, the retry conflicts with this call's first attempt.
                return self.exists(key) and self.read(key) == content
        return True

    def delete(self, key: str) -> None:
        with self._translate_errors(key):
            self._client.delete_object(Bucket=self._bucket, Key=self._prefix + key)

    def _head_object(self, key: str) -> Any:
        with self._translate_errors(key):
            return self._client.head_object(Bucket=self._bucket, Key=self._prefix + key)

    def _list_pages(self, **request: str) -> Iterator[Any]:
        with self._translate_errors(""):
            yield from self._client.get_paginator("list_objects_v2").paginate(Bucket=self._bucket, **request)

    @contextmanager
    def _translate_errors(self, key: str, error_type: type[Exception] = WorkFailedError) -> Iterator[None]:
        """Translate boto errors to fixed messages, because a server's response can contain the access key."""
        target = f"{self.locate(key).rstrip('/')} at {_redact_passwords(self._client.meta.endpoint_url)}"
        try:
            yield
        except ClientError as error:
            code = error.response.get("Error", {}).get("Code")
            if key and code in ("404", "NoSuchKey"):
                raise FileNotFoundError(self.locate(key)) from None
            if code in _ERROR_MESSAGES:
                raise BadInputError(f"{target}: {_ERROR_MESSAGES[code]}.") from None
            raise error_type(f"{target}: the endpoint returned {code}.") from None
        except exceptions.NoCredentialsError:
            raise BadInputError(f"{target}: no keys. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.") from None
        except (exceptions.SSOError, exceptions.TokenRetrievalError, exceptions.CredentialRetrievalError) as error:
            raise BadInputError(f"{target}: credential refresh failed ({type(error).__name__}). Log in.") from None
        except S3DownloadFailedError, S3ValidationError:
            raise error_type(f"{target}: the object changed while it was being read. Retry.") from None
        except exceptions.ParamValidationError:
            raise BadInputError(f"{target}: {_ERROR_MESSAGES['InvalidBucketName']}.") from None
        except (Boto3Error, BotoCoreError, RetriesExceededError) as error:
            raise error_type(f"{target}: the endpoint cannot be reached ({type(error).__name__}).") from None


def _get_retry_delay(max_attempts: int, attempts: int, response: Any, caught_exception: Any, **_: Any) -> float | None:
    """Return the retry delay in seconds once botocore stops: its backoff starts at 50 ms, threads share 35 retries."""
    is_unreachable = isinstance(caught_exception, exceptions.ConnectionError | exceptions.HTTPClientError)
    is_retryable = is_unreachable or (response and response[0].status_code in (429, 500, 502, 503, 504))
    if attempts < max_attempts and is_retryable:
        return min(2.0 ** (attempts - _BOTOCORE_ATTEMPTS), _MAX_BACKOFF_SECONDS)
    return None


def _redact_passwords(text: object) -> str:
    return re.sub(r"//[^/\s]*@", "//", str(text))
