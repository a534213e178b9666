"""Reads cluster.yml into a validated, frozen model."""

from kdeploy.config.checks import check
from kdeploy.config.model import ClusterConfig
from kdeploy.config.nodes import Bastion, Node, Role, SshLogin, Taint
from kdeploy.config.problems import Kind, Problem
from kdeploy.config.reader import Reading, load, read, read_text
from kdeploy.config.registries import PrivateRegistry, Proxy
from kdeploy.config.services import S3Backup, Service
