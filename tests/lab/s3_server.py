"""A real S3 server, SeaweedFS, that speaks TLS and checks signatures."""

import json
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from kdeploy.lab import conda, credentials
from tests.lab.harness import eventually

PORT, BUCKET, FOLDER = 8333, "backups", "my cluster/etcd"
ACCESS_KEY, SECRET_KEY = "lab-access", "lab/secret+#key"


@dataclass(frozen=True)
class S3Server:
    endpoint: str
    authority: Path

    @property
    def client(self):
        options = Config(retries={"max_attempts": 0}, connect_timeout=2, read_timeout=10)
        return boto3.Session(ACCESS_KEY, SECRET_KEY, region_name="us-east-1").client(
            "s3", endpoint_url=f"https://{self.endpoint}", verify=str(self.authority), config=options
        )

    @property
    def settings(self):
        """For `s3backupconfig`."""
        keys = {"access_key": ACCESS_KEY, "secret_key": SECRET_KEY, "custom_ca": self.authority.read_text()}
        return {"endpoint": self.endpoint, "bucket_name": BUCKET, "folder": FOLDER, **keys}

    @property
    def flags(self):
        return [
            *("--s3", "--s3-endpoint", self.endpoint, "--s3-endpoint-ca", self.authority),
            *(
                "--access-key",
                ACCESS_KEY,
                "--secret-key",
                SECRET_KEY,
                "--bucket-name",
                BUCKET,
                "--folder",
                FOLDER,
            ),
        ]

    def files(self):
        listed = self.client.list_objects(Bucket=BUCKET, Prefix=f"{FOLDER}/").get("Contents", ())
        return sorted(entry["Key"].removeprefix(f"{FOLDER}/") for entry in listed)

    def read(self, name):
        return self.client.get_object(Bucket=BUCKET, Key=f"{FOLDER}/{name}")["Body"].read()

    def write(self, name, content):
        self.client.put_object(Bucket=BUCKET, Key=f"{FOLDER}/{name}", Body=content)


@contextmanager
def running(directory, address):
    credentials.write_registry_certificate(directory, address)
    keys = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
    identity = {"name": "lab", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
    (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
    flags = {
        "dir": directory,
        "ip": "127.0.0.1",
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 1000,
        "master.electionTimeout": "1s",
        "volume.max": 30,
        "s3": "true",
        "s3.ip.bind": address,
        "s3.port": PORT,
        "s3.port.iceberg": 0,
        "s3.config": "s3.json",
        "s3.cert.file": "registry.crt",
        "s3.key.file": "registry.key",
        "s3.localSocket": "s3.sock",
    }
    command = [conda.seaweedfs(print), "server", *(f"-{flag}={value}" for flag, value in flags.items())]
    server = S3Server(f"{address}:{PORT}", directory / "ca.crt")

    def stores():
        try:
            if BUCKET not in [bucket["Name"] for bucket in server.client.list_buckets()["Buckets"]]:
                server.client.create_bucket(Bucket=BUCKET)
            server.write("notes.txt", b"not a snapshot")
        except (BotoCoreError, ClientError) as error:
            raise AssertionError(f"{error}\n{(directory / 'log').read_text()[-2000:]}") from error
        return True

    with (directory / "log").open("w") as log:
        process = subprocess.Popen(command, cwd=directory, stdout=log, stderr=log)
        try:
            eventually(stores, "the S3 server", 60)
            yield server
        finally:
            process.kill()
            process.wait()
