"""A host as the command line names it: `[USER@]ADDRESS[:PORT]`."""

from kdeploy.config import starter
from kdeploy.config.written import Settings
from kdeploy.support.yaml_reader.tree import Unquoted

_SSH_PORT = "22"


def login_keys(word: str) -> Settings:
    """Return the keys of an entry that the word gives, as a cluster file would have them."""
    login = starter.parse_login(word)
    return login | ({"port": Unquoted(str(login["port"]))} if "port" in login else {})


def is_at(entry: Settings, login: Settings) -> bool:
    """Return whether an entry has the login's address, and its port if it names one."""
    if entry["address"].strip().lower() != login["address"].strip().lower():
        return False
    return not login.get("port") or (entry.get("port") or _SSH_PORT) == login["port"]
