"""A host whose sshd shows a certificate, under a CA that known_hosts names."""

from tests.lab.harness import run

HOST_KEY = "/etc/ssh/ssh_host_ed25519_key"


def test_only_a_valid_certificate_for_its_own_name_is_accepted(boot, tmp_path):
    lab, authority = boot(nodes=1), tmp_path / "ca"
    run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", authority])
    host_key = lab.sh("n1", f"cat {HOST_KEY}.pub").stdout
    (tmp_path / "host.pub").write_text(host_key)
    (tmp_path / ".ssh").mkdir()
    trusted = f"@cert-authority * {authority.with_suffix('.pub').read_text()}"

    def check_with(name, validity="-1h:+1h", known_hosts=trusted):
        run(
            [
                "ssh-keygen",
                "-s",
                authority,
                "-h",
                "-I",
                "n1",
                "-n",
                name,
                "-V",
                validity,
                tmp_path / "host.pub",
            ]
        )
        install = (
            f"cat >{HOST_KEY}-cert.pub; echo HostCertificate {HOST_KEY}-cert.pub >/etc/ssh/sshd_config.d/00.conf; "
            "systemctl reset-failed ssh; systemctl restart ssh"
        )
        lab.sh("n1", install, input=(tmp_path / "host-cert.pub").read_text())
        (tmp_path / ".ssh/known_hosts").write_text(known_hosts)
        result = lab.kdeploy("plan", "--output=json", check=False, env={"HOME": str(tmp_path)})
        return result.json["error"]["code"] if result.returncode else "accepted"

    address = lab.address("n1")
    assert check_with(address) == "accepted"
    assert check_with("another.example.test") == "host_certificate"
    assert check_with(address, "-2h:-1h") == "host_certificate"
    assert check_with(address, known_hosts=f"{trusted}@revoked * {host_key}") == "host_key_revoked"
