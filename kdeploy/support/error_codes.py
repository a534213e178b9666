"""Every error code, with its exit codes, its meaning and what to do about it.

docs/reference/errors.md is generated from this table, and a test compares the table with the codes that the source
raises. Scripts match on these codes, so a code never changes its meaning. The texts are Markdown.
"""

from typing import NamedTuple


class Subject(NamedTuple):
    """A group of related error codes."""

    title: str
    see_also: str
    """Links to the pages of the manual that cover the subject, relative to docs/reference."""


class ErrorCode(NamedTuple):
    """One value of `KdeployError.code`."""

    code: str
    exit_codes: tuple[int, ...]
    meaning: str
    action: str


# The formatter would give each value a line of its own.
# fmt: off
ERROR_CODES: dict[Subject, tuple[ErrorCode, ...]] = {
    Subject(
        "Command line, cluster.yml and local files",
        "[writing cluster.yml](../getting-started/cluster-file.md), [its keys](configuration.md)",
    ): (
        ErrorCode("bad_input", (2,),
            "A flag or an argument is missing or invalid, or two flags cannot be combined.",
            "Correct the command. Run it with `--help` to see its flags."),
        ErrorCode("bad_config", (2,),
            "cluster.yml is missing or has errors, or the kubelet rejects the `config` that you set for it.",
            "Correct the keys that the message names. `kdeploy validate` checks the file offline."),
        ErrorCode("bad_version", (2,),
            "The Kubernetes version is malformed or not supported.",
            "Choose a version that `kdeploy versions` lists."),
        ErrorCode("bad_inventory", (2,),
            "The Ansible inventory cannot be read.",
            "Pass an inventory file in INI or YAML format."),
        ErrorCode("config_not_editable", (2,),
            "The command has to edit cluster.yml, and cannot do so safely.",
            "Edit the node's entry yourself and run the command again, or pass `--keep-config`."),
        ErrorCode("near_miss", (3,),
            "The run would delete something, and the likely cause is a mistake: a misspelt key such as "
            "`addon_include`, or an empty manifest or values file. This protects objects, chart values, node labels "
            "and taints, and uploads to S3.",
            "Correct the key or restore the file. If you want the deletion, remove the key or stop listing the file."),
        ErrorCode("immutable", (3,),
            "You changed something that is fixed when a cluster is created: the network plugin, the pod or Service "
            "CIDR, the cluster domain, the DNS address, `prefix_path`, the location of etcd, or a CA's key. A "
            "restore fails in the same way if the snapshot has another value.",
            "Restore the old value. To change it, build a new cluster."),
        ErrorCode("exists", (2, 3),
            "The command would overwrite a file that it must not replace. `init` exits 3 if you did not confirm "
            "replacing cluster.yml.",
            "Name another file, or move the existing file away. For `init`, pass `--yes`."),
        ErrorCode("file", (1,),
            "A file on your machine cannot be read or written.",
            "Check the path, its permissions and the free disk space."),
        ErrorCode("unknown_node", (2,),
            "No node or pool has the name or address that you gave.",
            "Use one of the names that the message lists."),
        ErrorCode("ambiguous_node", (2,),
            "The name or address matches two hosts, or a host and a pool.",
            "Name the host by its address, or as `ADDRESS:PORT`."),
        ErrorCode("bad_kubeconfig", (2,),
            "`kubeconfig --merge` cannot read one of kubectl's kubeconfig files.",
            "Correct that file, or name another with `--file`."),
        ErrorCode("kubeconfig_locked", (3,),
            "Another program has held the lock on kubectl's kubeconfig for 10 seconds.",
            "Try again. If no such program is running, delete the lock file that the message names."),
    ),
    Subject("Confirmations and saved plans", "[working in a team](../guides/team.md)"): (
        ErrorCode("not_confirmed", (3,),
            "The command needs a confirmation, and you declined or there was no terminal to ask on. Examples are a "
            "reboot that takes the API down, the loss of local volumes or of a Helm release's values, and nodes "
            "missing from a machine list.",
            "Read what would be lost, then pass `--yes`. If a late host raised a new question, run the command "
            "again."),
        ErrorCode("removal_declined", (3,),
            "The run would remove a node, a role, a chart or objects, and you declined or passed `--no-remove`. It "
            "is also reported if another run added a node while this one waited for hosts.",
            "List the item in cluster.yml again, or confirm the removal and leave out `--no-remove`."),
        ErrorCode("bad_plan", (2,),
            "The saved plan is damaged or edited, was written by a newer kdeploy, or is for another cluster.",
            "Check `--plan` and `--config`, or save a new plan."),
        ErrorCode("plan_stale", (3,),
            "The cluster, the configuration or kdeploy's version has changed since the plan was saved.",
            "Save a new plan with `kdeploy plan --out FILE`, and review it."),
        ErrorCode("unsafe_limit", (3,),
            "The change is not safe on only the nodes that `--limit` names.",
            "Add the nodes that the message names, or run without `--limit`."),
        ErrorCode("unfinished", (3,),
            "An earlier operation, such as a reboot, a key rotation, a restore or a takeover, has not finished. Or "
            "the command needs pending changes to be applied first.",
            "Run the command that the message names, or cancel the operation as it describes."),
        ErrorCode("incomplete", (1,),
            "The run applied some changes and had to postpone others. For example, new etcd settings wait until a "
            "node has been removed, and a chart upgrade stops if it would delete more than the plan showed.",
            "Review `kdeploy plan`, then run `kdeploy up` again."),
    ),
    Subject("State file and lock", "[the state file](../guides/state.md)"): (
        ErrorCode("state_missing", (1, 3),
            "There is no state file. `state recover` (exit 1) and `status` also report this if no host has a copy.",
            "Run `kdeploy state recover`. If the hosts have no copy, run `kdeploy up` on a machine that has the "
            "state file."),
        ErrorCode("state_unreadable", (3,),
            "The state file, or the state inside a snapshot, is damaged. A state file that was edited fails its "
            "checksum.",
            "Run `kdeploy state recover`. For a snapshot, pass `--use-local-state`."),
        ErrorCode("state_passphrase", (3,),
            "The state or the snapshot is encrypted, and the passphrase is missing or wrong.",
            "Set `KDEPLOY_STATE_PASSPHRASE` or `KDEPLOY_STATE_PASSPHRASE_FILE`. A snapshot needs the passphrase "
            "that it was taken with."),
        ErrorCode("state_stale", (1, 3),
            "Somebody else has changed the cluster since your state file was written. The exit code is 1 if that "
            "happened during your run.",
            "Get their cluster.yml, then run `kdeploy state recover`."),
        ErrorCode("state_too_new", (3,),
            "A newer kdeploy wrote the state, in a format that this release cannot read.",
            "Upgrade kdeploy."),
        ErrorCode("config_stale", (3,),
            "Your cluster.yml would undo a change that somebody else applied. Or it differs from a configuration "
            "that was applied from a Python script or a pipe.",
            "Take their changes from `NAME.applied.yml` and delete that file, or from `kdeploy history show N`. To "
            "apply your file as it is, pass `--yes`."),
        ErrorCode("applied_value_missing", (3,),
            "The command needs a secret or a file exactly as it was last applied, and this machine does not have "
            "that value.",
            "Restore the value of the key that the message names, or run `kdeploy up` first."),
        ErrorCode("applied_config_invalid", (3,),
            "This release of kdeploy rejects a setting that an earlier release applied.",
            "Correct the key in cluster.yml, and run `kdeploy up`."),
        ErrorCode("unknown_revision", (2,),
            "The history has no revision with that number.",
            "`kdeploy history` lists the revisions."),
        ErrorCode("no_cluster", (3,),
            "`status` reached every etcd and control-plane host, and kdeploy has set up none of them.",
            "Check the addresses. Create the cluster with `kdeploy up`, or take over an RKE cluster with "
            "`kdeploy import-rke`."),
        ErrorCode("locked", (3,),
            "Another kdeploy run holds the cluster's lock. The message says who started it.",
            "Wait, or pass `--lock-timeout`. If that run has died, run `kdeploy state unlock`."),
        ErrorCode("lock_lost", (1,),
            "The run lost its lock: another run took it, or for 40 seconds this run was suspended or could reach "
            "none of the hosts that hold the lock.",
            "Make sure that no other run is active, then run the command again."),
    ),
    Subject("SSH connections", "[SSH access](../guides/ssh.md)"): (
        ErrorCode("ssh_unreachable", (1,),
            "The connection was refused or timed out, there is no route to the host, or its name does not resolve.",
            "Check the address, the port and the firewall. For a host that is still booting, pass "
            "`--wait-for-hosts 10m`."),
        ErrorCode("ssh_slow", (1,),
            "The host accepted the connection, but the login did not finish in time.",
            "Check the host's load and SSH port, or raise `timeouts.ssh`."),
        ErrorCode("ssh_handshake", (1,),
            "The host closed the connection before the login, six times in a row.",
            "Check sshd's log and its `MaxStartups` setting."),
        ErrorCode("ssh_protocol", (1,),
            "The service on that port is not an SSH server.",
            "Check the node's `port`, and that the host accepts connections from your machine."),
        ErrorCode("ssh_algorithms", (1,),
            "sshd and kdeploy have no SSH algorithm in common.",
            "Let sshd offer curve25519 or ECDH, AES, and an Ed25519, ECDSA or RSA-SHA2 host key."),
        ErrorCode("ssh_key", (2,),
            "There is no usable SSH private key, or the SSH certificate belongs to another key.",
            "Set `ssh_key_path`, or load a key with `ssh-add` and set `ssh_agent_auth: true`."),
        ErrorCode("ssh_config", (2,),
            "kdeploy cannot use a line of your SSH configuration.",
            "Correct the line that the message names."),
        ErrorCode("ssh_auth", (1,),
            "sshd accepted none of your keys, or also requires a password.",
            "Check the user and the key. If cloud-init is still creating the user, pass `--wait-for-hosts 10m`."),
        ErrorCode("ssh_bastion", (1,),
            "The bastion cannot be reached.",
            "Check the bastion's address and port."),
        ErrorCode("ssh_bastion_auth", (1,),
            "The bastion refused the login.",
            "Check the user and the key for the bastion."),
        ErrorCode("ssh_bastion_forwarding", (1,),
            "The bastion accepted the login, but refuses to forward the connection to the host.",
            "Set `AllowTcpForwarding local` in its sshd_config. Also check `PermitOpen`, `DisableForwarding`, and "
            "`restrict` in authorized_keys."),
        ErrorCode("ssh_proxy", (1,),
            "The `ProxyCommand` did not start, or exited. The message has its last output.",
            "Run that command yourself. It must work without a prompt."),
        ErrorCode("ssh_shell", (1,),
            "The login worked, but the account cannot run commands.",
            "Use an account with a working shell, an unexpired password and no forced command."),
        ErrorCode("ssh_hangs", (1,),
            "The login worked, but no command ran within `timeouts.ssh`.",
            "Log in yourself to see what blocks, such as a shell profile or a dead network mount. For a slow host, "
            "raise `timeouts.ssh`."),
        ErrorCode("ssh_max_sessions", (1,),
            "sshd allows too few sessions on one connection.",
            "Raise `MaxSessions` in the host's sshd_config."),
        ErrorCode("ssh_sessions_busy", (1,),
            "No SSH session became free in time.",
            "Check the host's load, or raise `MaxSessions` in its sshd_config."),
        ErrorCode("ssh_forwarding", (1,),
            "sshd forbids TCP forwarding, and the host has no bash for kdeploy to use instead.",
            "Set `AllowTcpForwarding local` in the host's sshd_config, or install bash."),
        ErrorCode("ssh_dropped", (1,),
            "The SSH connection was lost.",
            "Check the host and the network, then run the command again."),
        ErrorCode("ssh_closed", (1,),
            "kdeploy closed the connection because the run was ending.",
            "Fix any other error that the run reported, then run the command again."),
        ErrorCode("local_port", (2,),
            "`tunnel` cannot open the port on your machine.",
            "Choose another `--port`."),
    ),
    Subject("SSH host keys", "[SSH access](../guides/ssh.md)"): (
        ErrorCode("host_key", (2,),
            "A `host_key` is neither a public key line nor a `SHA256:` fingerprint.",
            "Copy the line from one of the host's `/etc/ssh/ssh_host_*_key.pub` files."),
        ErrorCode("host_key_changed", (3,),
            "A host or a jump host presented a different SSH key from the one that kdeploy expects. Another machine "
            "may be answering, or two addresses may be swapped.",
            "Check the address. If you reinstalled the host, run `kdeploy trust NAME`, or correct its `host_key`."),
        ErrorCode("host_key_revoked", (3,),
            "Your known_hosts marks the host's key, or the CA of its host certificate, as revoked.",
            "Give the host a new key, or have its key signed by another CA."),
        ErrorCode("host_key_unknown", (3,),
            "The host's key is unknown, and your SSH configuration forbids accepting a key on first use.",
            "Set the node's `host_key`, or add the key to known_hosts."),
        ErrorCode("host_certificate", (3,),
            "A CA in known_hosts covers the host, but the host has no valid certificate from that CA.",
            "Check that the right machine answers. Then give it a valid host certificate, or set its `host_key`."),
    ),
    Subject(
        "Hosts and preflight checks",
        "[preparing hosts](../guides/hosts.md), [host requirements](host-requirements.md)",
    ): (
        ErrorCode("preflight", (1,),
            "One or more preflight checks failed. The message lists each check with its host. If the only problem "
            "is that a host cannot be reached, you get that SSH error code instead.",
            "Fix the hosts, or skip a check with `--skip-check NAME`."),
        ErrorCode("host_not_ready", (1,),
            "`--wait-for-hosts` ran out while a host was still booting, running cloud-init, about to reboot, or "
            "holding its package manager's lock.",
            "Raise `--wait-for-hosts`, or check what the host is waiting for."),
        ErrorCode("host_unfit", (1,),
            "The host lacks something that kdeploy needs, such as a tool, containerd or an IP address. Or `prepare` "
            "cannot install packages on its operating system.",
            "Install or correct what the message names."),
        ErrorCode("host_command", (1,),
            "A command that kdeploy ran on the host failed.",
            "Fix the cause that its output shows, then run the command again."),
        ErrorCode("helper_missing", (1,),
            "The host has no image from which kdeploy can start its helper container.",
            "Run `kdeploy up`, which pulls the image. On an air-gapped host, add `--bundle FILE`."),
        ErrorCode("no_root", (1,),
            "`prepare` or `exec --root` could not get root on the host.",
            "Log in as root or as a user with passwordless sudo. Or run the commands from "
            "`kdeploy prepare --dry-run` yourself."),
        ErrorCode("bad_address", (2,),
            "A node's `internal_address` is not an IPv4 address of its host.",
            "Set `internal_address` to the address at which the other nodes reach the host."),
        ErrorCode("duplicate_host", (2,),
            "Two entries lead to the same machine or would get the same node name, or the host that you are adding "
            "is already a node with another name, roles, pool or internal address.",
            "Correct the address, remove one entry, or give the new host a `hostname_override`."),
        ErrorCode("foreign_host", (3,),
            "The host belongs to another cluster, or another Kubernetes installer has been used on it.",
            "Check the address. Remove the other installation with its own tool, or clean a former kdeploy host "
            "with `kdeploy reset-host ADDRESS`."),
        ErrorCode("clock", (3,),
            "Your machine's clock differs from most hosts' clocks by more than 30 minutes, or a host is so far "
            "behind that it would reject a new certificate.",
            "Set the clock, then run the command again."),
    ),
    Subject(
        "Docker and images",
        "[preparing hosts](../guides/hosts.md), [images and registries](../guides/images.md)",
    ): (
        ErrorCode("docker_missing", (1,),
            "The `docker` command is not installed on the host, or is not on the PATH.",
            "Run `kdeploy up --prepare`, or install Docker yourself."),
        ErrorCode("docker_cli", (1,),
            "The host's `docker` command does not work.",
            "Check that `docker version` works for the SSH user."),
        ErrorCode("docker_down", (1,),
            "The Docker daemon is not running.",
            "Start it with `systemctl enable --now docker`, or correct `docker_socket`."),
        ErrorCode("docker_permission", (1,),
            "The SSH user is not allowed to use Docker's socket.",
            "Add the user to the `docker` group, or run `kdeploy prepare`."),
        ErrorCode("docker_sudo", (1,),
            "kdeploy is set to run Docker through sudo, but sudo is missing or needs a password.",
            "Allow passwordless sudo, or add the user to the `docker` group and stop using sudo."),
        ErrorCode("docker_slow", (1,),
            "Docker did not answer in time.",
            "Check the host's load and disk. Restart Docker if it hangs, or raise `timeouts.docker`."),
        ErrorCode("docker_interrupted", (1,),
            "Docker's answer broke off.",
            "See `journalctl -u docker` on the host, then run the command again."),
        ErrorCode("docker_error", (1,),
            "Docker rejected a request. The message has its reason.",
            "See `journalctl -u docker` on the host, and check the free disk space."),
        ErrorCode("docker_not_found", (1,),
            "Docker does not have a container, an image or a path that kdeploy expected.",
            "Run `kdeploy up`, which creates missing containers and pulls missing images."),
        ErrorCode("docker_conflict", (1,),
            "A container name is already in use, or a container is in the wrong state for the request.",
            "Check that nothing else manages kdeploy's containers, then run the command again."),
        ErrorCode("image_pull", (1,),
            "An image cannot be pulled. The message has the answer of each registry or mirror. For a pod, this "
            "means that the registry refused the image, or that pulls have failed for 45 seconds.",
            "Check `private_registries`, `registry_mirrors` and `system_images`. Retrying helps only after a "
            "timeout, a reset, a rate limit or a 5xx answer."),
        ErrorCode("bad_bundle", (2,),
            "The bundle or image archive is damaged or truncated, or lacks an image for a host's platform.",
            "Create it again with `kdeploy images save`, with a `--platform` for each kind of host."),
    ),
    Subject("Nodes and etcd membership", "[adding and removing nodes](../guides/nodes.md)"): (
        ErrorCode("quorum", (3,),
            "The operation would break etcd's quorum, or would change etcd's members while there is no quorum. "
            "Maintenance is also refused while another member is down.",
            "Bring back the members that are down, or remove them with `kdeploy remove-node NAME`. If quorum is "
            "lost permanently, run `kdeploy etcd recover --from NAME`."),
        ErrorCode("etcd_unknown", (1, 3),
            "kdeploy could not ask etcd about its members, for example because of a TLS error, so it does not "
            "change them.",
            "Fix the cause that the message names, then run the command again."),
        ErrorCode("host_down", (3,),
            "The operation is not safe while a host or an API server is down. This applies to upgrades, changed "
            "settings that only restart components, reboots, restarts, key rotations, passphrase changes, "
            "takeovers, and the removal of a running etcd member. A restore is refused if it cannot reach a host "
            "that still serves the cluster.",
            "Bring the host back. If it is permanently gone, run `kdeploy remove-node NAME`."),
        ErrorCode("last_node", (3,),
            "The change would leave the cluster without an etcd node or without a control-plane node.",
            "Add another node with that role first. To delete the whole cluster, run `kdeploy remove`."),
        ErrorCode("mass_removal", (3,),
            "The run would remove more than half of the nodes.",
            "Check that you are using the right cluster.yml, then pass `--yes`."),
        ErrorCode("rename", (3,),
            "cluster.yml gives a running node a new name, and Kubernetes cannot rename a node.",
            "Restore the old name, or remove the node and add it again."),
        ErrorCode("name_in_use", (3,),
            "A new host would get the name of an existing node.",
            "Choose another name, or use `kdeploy replace-node NAME ADDRESS`."),
        ErrorCode("host_in_use", (3,),
            "`reset-host` found that the host is still a node of a running cluster.",
            "Use `kdeploy remove-node NAME` with that cluster's config file."),
        ErrorCode("pod_range_full", (2,),
            "With the `static` network, the pod CIDR has no free subnet for another node.",
            "Remove a node, or build a new cluster with a larger `services.kube-controller.cluster_cidr`."),
        ErrorCode("has_quorum", (3,),
            "`etcd recover` is not needed, because etcd has quorum.",
            "Run `kdeploy up` to repair members, or `kdeploy remove-node NAME` to remove dead ones."),
        ErrorCode("no_data", (3,),
            "The host that you named in `etcd recover --from` has no etcd data.",
            "Name another member, or restore a snapshot."),
        ErrorCode("etcd_damaged", (1, 3),
            "An etcd member's data is damaged or differs from that of the others, and kdeploy could not replace the "
            "member.",
            "If the other members have quorum, run `kdeploy up`. Otherwise run `kdeploy etcd recover --from NAME` "
            "with an intact member, or restore a snapshot."),
        ErrorCode("etcd_full", (1,),
            "etcd has reached its storage quota and refuses writes. To clear the alarm, kdeploy needs a fifth of "
            "the quota, and at least 8 MiB, to be free.",
            "Raise `quota-backend-bytes` under `services.etcd.extra_args`, or delete objects. Then run `kdeploy up`."),
    ),
    Subject("Upgrades and changed settings", "[upgrades](../guides/upgrades.md)"): (
        ErrorCode("version_skip", (3,),
            "The upgrade would skip a minor version on at least one node, perhaps because an earlier upgrade has "
            "not finished.",
            "Upgrade one minor version at a time, and let each `kdeploy up` finish."),
        ErrorCode("downgrade", (3,),
            "`kubernetes_version` is lower than the version of the API servers, even if only by a patch release.",
            "Set the running version again. The only way to downgrade is to restore an older snapshot."),
        ErrorCode("etcd_version", (3,),
            "etcd would move to a lower minor version or skip one. Or it would leave 3.5 before reaching 3.5.32, or "
            "3.6 before reaching 3.6.11.",
            "First upgrade to the version that the message names, with `system_images.etcd`."),
        ErrorCode("mixed_change", (3,),
            "One run would add nodes, remove nodes and upgrade Kubernetes. Or, during an upgrade, it would drop one "
            "of your `files`, or change `files` that both the control plane and the kubelet read.",
            "Make these changes in separate runs."),
        ErrorCode("unknown_flag", (3,),
            "The new version of a component does not know one of your flags or feature gates. Nothing was stopped.",
            "Correct `extra_args` for that component."),
        ErrorCode("trial_failed", (1,),
            "In a dry run of its flags, a component rejected a value, or its image could not run the binary. "
            "Nothing was stopped.",
            "Correct the component's settings or `system_images`."),
    ),
    Subject("Health checks", "[troubleshooting](../guides/troubleshooting.md), [health checks](health.md)"): (
        ErrorCode("unhealthy", (1,),
            "`status` or `etcd status` found something unhealthy.",
            "Run `kdeploy up`, which repairs components, etcd and add-ons."),
        ErrorCode("verify_failed", (1,),
            "A check of `verify` failed. The message names the node or the pair of nodes.",
            "Fix the cause. On slow hosts, raise `--timeout`."),
        ErrorCode("crash_loop", (1,),
            "A component keeps crashing, or an add-on's container restarted four times while kdeploy waited for it. "
            "The message has its log.",
            "Correct what the log names, then run the command again."),
        ErrorCode("pod_trial", (1,),
            "A test pod did not start on a node, could not reach a Service, or could not resolve a name. If a "
            "change to the node caused this, the change is rolled back and no other node gets it.",
            "Correct the setting that you changed, or check the node's container runtime and network."),
        ErrorCode("pod_network", (1,),
            "Pods on two nodes cannot exchange full-size packets.",
            "Open the port that the message names between the hosts, and check the MTU. Then run `kdeploy up` again."),
        ErrorCode("kubelet_unreachable", (1,),
            "The API server cannot reach a node's kubelet.",
            "Open the port that the message names, then run `kdeploy up` again."),
        ErrorCode("endpoint_unreachable", (1,),
            "The cluster is ready, but neither your machine nor a host reaches its API at `api_endpoint` or "
            "`api_vip`. If only your machine cannot reach it, you get a warning instead.",
            "Check the load balancer or the virtual IP. To set it up later, pass `--skip-check api-endpoint`."),
    ),
    Subject("Maintenance", "[maintenance](../guides/maintenance.md)"): (
        ErrorCode("drain_blocked", (1, 3),
            "A node cannot be drained: a pod would lose `emptyDir` data or has no controller, or a "
            "PodDisruptionBudget blocked the eviction for too long. The exit code is 3 if kdeploy found this before "
            "it changed anything.",
            "Move the pods, raise `--drain-timeout`, or change `upgrade_strategy.node_drain_input`. Some commands "
            "have `--force`."),
        ErrorCode("command_failed", (1,),
            "Your command for `exec` or `reboot --run` failed on a host. After `reboot --run`, the message has the "
            "end of its output, and the node stays drained.",
            "Fix the cause and run the command again. To stop a rolling reboot, run `kdeploy reboot --cancel`."),
        ErrorCode("reboot_failed", (1,),
            "The host did not come back in time after its reboot.",
            "Check the host's console. Once it is up, run `kdeploy reboot` again."),
        ErrorCode("cannot_move", (3,),
            "`etcd move-data` cannot move the data: the directory is not empty or is too small, `/var/lib/etcd` is "
            "a mount point, or `extra_binds` sets where the data is.",
            "Fix what the message names, or name another directory."),
    ),
    Subject("Add-ons and Helm charts", "[add-ons](../guides/addons.md), [Helm charts](../guides/charts.md)"): (
        ErrorCode("bad_manifest", (2,),
            "A manifest cannot be read or parsed, or does not have the layout of the upstream file that it replaces.",
            "Correct the manifest."),
        ErrorCode("checksum", (2,),
            "A manifest does not have the `sha256` that cluster.yml pins.",
            "If you trust the new content, update `sha256`."),
        ErrorCode("download", (1,),
            "A URL cannot be downloaded.",
            "Check the URL and your machine's network or proxy, or use a local copy."),
        ErrorCode("addon_rejected", (1, 2),
            "The API server rejected an object of an add-on. The exit code is 2 if kdeploy found this before it "
            "changed anything.",
            "Correct the object that the message names."),
        ErrorCode("bad_chart", (2,),
            "A chart cannot be fetched or rendered, a value is invalid, or the API server would reject one of its "
            "objects. Nothing was changed.",
            "Correct the chart or its values."),
        ErrorCode("chart_failed", (1,),
            "Helm failed, or a release was not ready within its `timeout`. kdeploy rolls a failed upgrade back to "
            "the last revision that worked.",
            "Correct the chart or its values. If the release is only slow, raise its `timeout`."),
    ),
    Subject("Snapshots and S3", "[backup and restore](../guides/backups.md)"): (
        ErrorCode("snapshot", (1,),
            "No etcd host could take the snapshot.",
            "Check `kdeploy etcd status`, and the free disk space on the etcd hosts."),
        ErrorCode("snapshot_copy", (1,),
            "A host could not send or store a snapshot.",
            "Check the host's disk and its free space, then run the command again."),
        ErrorCode("snapshot_missing", (2,),
            "No snapshot has that name, or the file does not exist.",
            "`kdeploy etcd snapshot-list` shows the names. For a file on your machine, use `--file`."),
        ErrorCode("snapshot_exists", (3,),
            "A snapshot or a local file already has that name.",
            "Choose another name."),
        ErrorCode("snapshot_damaged", (3,),
            "The snapshot is truncated or has been altered.",
            "Use another copy or another snapshot. If only RKE's state inside it is unreadable, pass "
            "`--use-local-state`."),
        ErrorCode("snapshot_too_new", (3,),
            "A newer kdeploy wrote the snapshot, in a format that this release cannot read.",
            "Upgrade kdeploy."),
        ErrorCode("snapshot_version", (3,),
            "The cluster's Kubernetes version cannot read the snapshot's data.",
            "Set `kubernetes_version` to the snapshot's minor version or the next one. Restore, then upgrade."),
        ErrorCode("snapshot_keys", (3,),
            "The cluster does not have the key or the encryption settings to read the Secrets in the snapshot.",
            "Leave out `--use-local-state`, or restore onto new hosts with the cluster.yml from the time of the "
            "snapshot."),
        ErrorCode("node_unlisted", (3,),
            "A restore found a running node that cluster.yml does not list.",
            "List the node again, and remove it after the restore."),
        ErrorCode("s3", (1,),
            "The S3 server failed or refused the request.",
            "Check the endpoint, the bucket, the credentials and the CA certificate."),
        ErrorCode("s3_missing", (2,),
            "S3 needs the Python package boto3, which is not installed.",
            "Run `pip install boto3` in kdeploy's environment."),
        ErrorCode("s3_unencrypted", (3,),
            "A snapshot, which contains all of the cluster's keys, would be uploaded to S3 without encryption.",
            "Set a passphrase with `kdeploy state passphrase`, or set `unencrypted: true` under `s3backupconfig`."),
    ),
    Subject("Certificates and encryption", "[certificates and keys](../guides/certificates.md)"): (
        ErrorCode("authority_expired", (3,),
            "One of the cluster's CAs has expired.",
            "Run `kdeploy cert rotate --rotate-ca`. For an external CA, have it renewed and run "
            "`kdeploy up --custom-certs`."),
        ErrorCode("outside_authority", (1, 3),
            "The command needs the private key of an external CA, which kdeploy does not have. "
            "`cert rotate --all-keys` exits 1 after replacing all other keys, because certificates from that CA "
            "stay valid.",
            "Have your CA issue the certificate. After a leak, build a cluster under a new CA and restore a "
            "snapshot there."),
        ErrorCode("bad_certificate", (2,),
            "A file for `--custom-certs` is missing, or a certificate does not match its certificate signing "
            "request (CSR).",
            "Have the CSR signed again, and save the certificate under the name that the message gives."),
        ErrorCode("old_token", (1,),
            "During `cert rotate --all-keys`, a network plugin's file on a host still contains the old service "
            "account token.",
            "Make the plugin write that file again, or delete the file if nothing uses it. Then run the command "
            "again."),
        ErrorCode("no_encryption_key", (2,),
            "`encrypt rotate-key` has no key to replace: Secrets are not encrypted, or the keys are in your "
            "`custom_config`.",
            "Edit `secrets_encryption_config`, and run `kdeploy up`."),
        ErrorCode("not_built", (2,),
            "A running cluster cannot switch to or from an encryption `custom_config` that names resources with a "
            "wildcard.",
            "List each resource by name for the switch. You can add wildcards afterwards."),
        ErrorCode("encryption_unknown", (3,),
            "You removed the encryption `custom_config` from cluster.yml, and no host has an intact copy with which "
            "to decrypt the data.",
            "Restore `custom_config` in cluster.yml and run `kdeploy up`. Then remove it again."),
    ),
    Subject("Takeover from RKE", "[taking over an RKE cluster](../guides/takeover.md)"): (
        ErrorCode("rke_cluster", (3,),
            "`up` or `plan` found RKE's containers, or an `.rkestate` file that has not been imported.",
            "Run `kdeploy import-rke`. If the RKE cluster no longer exists, move the file away."),
        ErrorCode("takeover_blocked", (3,),
            "The RKE cluster cannot be taken over as it is. The message lists each blocker. `up` repeats the "
            "checks, in case RKE has run since the import.",
            "Resolve each blocker, then run the command again."),
        ErrorCode("bad_rke_state", (2,),
            "RKE's state is missing or cannot be read.",
            "Name another copy with `--from`: a file, an RKE snapshot, or `cluster`."),
        ErrorCode("already_imported", (3,),
            "The takeover has already started or finished.",
            "Continue with `kdeploy up`."),
        ErrorCode("unsafe_replacement", (3,),
            "The takeover would interrupt traffic: Traefik would replace RKE's nginx, or a Canal option that RKE "
            "ignored would take effect.",
            "Set `ingress.provider` explicitly, or remove the option that the message names."),
        ErrorCode("no_way_back", (3,),
            "`import-rke --undo` found no takeover, or every node has already been converted.",
            "If the state file is missing, run `kdeploy state recover`. After a finished takeover, only a snapshot "
            "can return the cluster to RKE."),
    ),
    Subject("Requests to the API, etcd and other services", "[troubleshooting](../guides/troubleshooting.md)"): (
        ErrorCode("api", (1,),
            "The Kubernetes API server rejected a request.",
            "Fix the cause that the message names, such as an admission webhook that is down."),
        ErrorCode("etcd", (1,),
            "etcd rejected a request, or a member was removed while it was joining.",
            "See `kdeploy logs NODE etcd`, then run the command again."),
        ErrorCode("unavailable", (1,),
            "The API server, etcd or another service was temporarily unavailable.",
            "Run the command again. If the error persists, check `kdeploy status`."),
        ErrorCode("timeout", (1,),
            "A request, a command or a wait, such as for an add-on's rollout, exceeded its time limit.",
            "Check what the message was waiting for. If it is only slow, raise its limit under `timeouts`, or "
            "`--timeout`."),
        ErrorCode("connection_refused", (1,),
            "Nothing is listening on a port that kdeploy connects to from the host.",
            "Check that the service is running."),
        ErrorCode("connection_failed", (1,),
            "The host cannot connect to a service, for a reason other than a refused connection.",
            "Check that the service is running, and that no firewall blocks its port."),
        ErrorCode("connection_closed", (1,),
            "A service closed the connection before it answered.",
            "Check the service's log, then run the command again."),
        ErrorCode("bad_response", (1,),
            "A service did not answer in HTTP.",
            "Check that no other process uses its port."),
        ErrorCode("tls", (1,),
            "The TLS handshake failed, or the server's certificate is not trusted.",
            "Check the clocks of your machine and the host, and that the service on that port belongs to this "
            "cluster."),
        ErrorCode("tls_identity", (1,),
            "A certificate or a private key cannot be loaded for TLS.",
            "Check that both are in PEM format, and that the key belongs to the certificate."),
    ),
    Subject("The lab", "[the lab](../internals/lab.md)"): (
        ErrorCode("lab_unavailable", (1,),
            "The lab cannot run on this machine.",
            "Run it as root on Debian or Ubuntu, with kdeploy's `lab` extra installed."),
        ErrorCode("lab_busy", (3,),
            "Another lab is running, or the lab's addresses are in use on this machine.",
            "Stop the other lab with `kdeploy lab down --dir DIR`, or use a separate network namespace."),
        ErrorCode("lab_exists", (3,),
            "The directory holds a lab with other hosts or another version, or files that no lab wrote.",
            "Run `kdeploy lab down` first, or name another `--dir`."),
        ErrorCode("lab_down", (1,),
            "The lab, or the host that you named, is not running.",
            "Run `kdeploy lab up` or `kdeploy lab start HOST`."),
        ErrorCode("lab_failed", (1,),
            "Building or starting the lab failed.",
            "Fix the cause that the message shows. If it persists, run `kdeploy lab down` and try again."),
        ErrorCode("images_missing", (2,),
            "`lab up --defaults` or `--rke` needs images that the lab does not have. The message lists them.",
            "Save them with `docker save`, and name their directory with `--images`."),
    ),
    Subject("Other errors", "[troubleshooting](../guides/troubleshooting.md)"): (
        ErrorCode("interrupted", (130,),
            "Ctrl-C or another signal stopped the run.",
            "Run the same command again to continue."),
        ErrorCode("internal", (1,),
            "kdeploy has a bug.",
            "Run the command again with `--debug`, and report the traceback."),
        ErrorCode("failed", (1,),
            "A failure that has no code of its own.",
            "Follow the advice in the message."),
        ErrorCode("refused", (3,),
            "A refusal that has no code of its own. Nothing was changed.",
            "Follow the advice in the message."),
    ),
}
# fmt: on
