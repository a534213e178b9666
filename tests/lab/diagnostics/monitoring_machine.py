"""A second operator's folder, for `status` without a state file."""

import shutil

from ruamel.yaml import YAML


def monitoring_machine(lab, tmp_path):
    """Return the folder of a machine that has only the cluster file, and an SSH key of its own."""
    folder = tmp_path / "prod"
    folder.mkdir()
    config = YAML().load(lab.config_path)
    config.pop("ssh_key", None)
    config["ssh_key_path"] = str(shutil.copy(lab.ssh_key, tmp_path / "monitors_key"))
    config["timeouts"] = {"ssh": 4, "trial": 12}
    YAML().dump(config, folder / "cluster.yml")
    return folder
