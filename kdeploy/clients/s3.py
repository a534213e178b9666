"""One folder of an S3 bucket, through boto3."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from kdeploy.config import S3Backup
from kdeploy.desired.setups.snapshots import S3Place
from kdeploy.support.errors import InputError, KdeployError

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

_CHUNK = 1 << 20
_CREDENTIALS_REMEDY = (
    "Check `access_key` and `secret_key`, and that they may list, read and write the bucket."
)
_REMEDIES = {
    "NoSuchBucket": "Create the bucket, or correct `bucket_name`.",
    "AuthorizationHeaderMalformed": "Correct `region`.",
    "PermanentRedirect": "Correct `region` and `endpoint`.",
    "RequestTimeTooSkewed": "Set this machine's clock.",
}


class Bucket:
    """Lists, uploads, downloads and deletes the objects in one folder of a bucket."""

    def __init__(self, client: "S3Client", place: S3Place) -> None:
        self._client, self.place = client, place

    def listing(self, start: str = "") -> list[tuple[str, int, datetime]]:
        """Return the key, size and time of each object in the folder whose name begins with `start`."""
        with _translate_errors(self.place, "list"):
            pages = self._client.get_paginator("list_objects").paginate(
                Bucket=self.place.bucket, Prefix=self.place.prefix + start, Delimiter="/"
            )
            return [
                (entry["Key"], entry["Size"], entry["LastModified"])
                for page in pages
                for entry in page.get("Contents", ())
            ]

    def upload(self, source: Path, key: str) -> None:
        from boto3.s3.transfer import TransferConfig

        with _translate_errors(self.place, "write to"):
            self._client.upload_file(
                str(source), self.place.bucket, key, Config=TransferConfig(max_concurrency=4)
            )

    def download(self, key: str, target: Path) -> None:
        with _translate_errors(self.place, "read from"), target.open("wb") as file:
            file.writelines(
                self._client.get_object(Bucket=self.place.bucket, Key=key)["Body"].iter_chunks(_CHUNK)
            )

    def delete(self, key: str) -> None:
        with _translate_errors(self.place, "delete from"):
            self._client.delete_object(Bucket=self.place.bucket, Key=key)


@contextmanager
def opened(settings: S3Backup) -> Iterator[Bucket]:
    """Yield a client for the configured bucket.

    Without keys, boto3 looks for credentials in its usual places.
    """
    try:
        import boto3
        from botocore.config import Config
    except ImportError as error:
        raise InputError(
            "S3 needs the boto3 package",
            code="s3_missing",
            remedy="Run `pip install boto3` where kdeploy is installed.",
        ) from error
    place = S3Place.of(settings)
    options = Config(
        connect_timeout=10,
        retries={"mode": "standard", "max_attempts": 2},
        s3={"addressing_style": "auto" if place.is_amazon else "path"},
        # Many other servers do not know Amazon's newer checksums. A snapshot carries its own.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    with ExitStack() as stack:
        ca_file = None
        if settings.custom_ca:
            ca_file = Path(stack.enter_context(tempfile.TemporaryDirectory()), "ca.pem")
            ca_file.write_text(settings.custom_ca, encoding="utf-8")
        with _translate_errors(place, "reach"):
            client = boto3.Session(place.access_key, place.secret_key).client(
                "s3",
                endpoint_url=place.url,
                region_name=place.region,
                verify=str(ca_file) if ca_file else None,
                config=options,
            )
        stack.callback(client.close)
        yield Bucket(client, place)


@contextmanager
def _translate_errors(place: S3Place, verb: str) -> Iterator[None]:
    """Turn boto3's errors inside the block into one that says what failed, with a remedy."""
    from boto3.exceptions import Boto3Error
    from botocore import exceptions

    try:
        yield
    except (Boto3Error, exceptions.BotoCoreError, exceptions.ClientError, ValueError) as error:
        cause = error.__context__ if isinstance(error, Boto3Error) and error.__context__ else error
        text, remedy = " ".join(str(cause).split()), "Check `endpoint`, and that this machine can reach it."
        if isinstance(cause, exceptions.ClientError):
            details = cause.response.get("Error", {})
            text = f"{details.get('Code')}: {details.get('Message')}"
            remedy = _REMEDIES.get(details.get("Code", ""), _CREDENTIALS_REMEDY)
        elif isinstance(cause, exceptions.SSLError):
            remedy = "Set `custom_ca` to the server's CA certificate. For plain HTTP, start `endpoint` with http://."
        elif isinstance(cause, exceptions.NoCredentialsError):
            remedy = _CREDENTIALS_REMEDY
        elif isinstance(cause, exceptions.ParamValidationError):
            remedy = "Correct `bucket_name`."
        raise KdeployError(f"cannot {verb} {place}: {text[:300]}", code="s3", remedy=remedy) from error
