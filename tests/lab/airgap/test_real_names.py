"""Images under upstream's names, in both of Docker's image stores, from a mirror that has a token service."""

import pytest

from tests.unit.features.airgap.servers import new_authority, serving, token_mirror_of, token_service

PASSWORD, TOKEN = "pa\"ss 'w$(ord)", "a-token"


def image_of(lab, node, container):
    return lab.sh(node, f"docker inspect --format '{{{{.Config.Image}}}}' {container}").stdout.strip()


@pytest.mark.long
def test_a_private_token_service_is_reached_and_an_image_that_is_there_is_never_pulled(boot):
    lab = boot(nodes=1, workers=1, modern=["n1"], real_names=True, preload=False)
    authority, give_token, clients = new_authority(), token_service(TOKEN, "puller", PASSWORD), set()

    def note_the_client(request):
        clients.add((request.client_address[0], request.headers["User-Agent"]))
        return give_token(request)

    with serving(lab.caller_address, note_the_client, authority) as tokens:
        respond = token_mirror_of(lab.registry, lab.directory / "ca.crt", f"https://{tokens.place}/t", TOKEN)
        with serving(lab.caller_address, respond, authority) as mirror:
            pull_through_the_mirror(lab, mirror.place, authority)
            # Only the containerd image store needs kdeploy to fetch the token.
            assert {address for address, agent in clients if agent == "kdeploy"} == {lab.address("n1")}

            lab.kdeploy("images", "save", "images.tar")
            mirror.requests.clear()
            use_images_that_the_hosts_have(lab)
            load_a_deleted_image_from_the_bundle(lab)
            assert mirror.requests == []


def pull_through_the_mirror(lab, mirror, authority):
    with lab.edit() as config:
        config["registry_mirrors"] = {upstream: [mirror] for upstream in config["registry_mirrors"]}
        login = {"user": "puller", "password": "wrong", "ca_cert": authority.cert}
        config["private_registries"] = [{"url": mirror, **login}]
    error = lab.kdeploy("up", "-o", "json", check=False).json["error"]
    assert error["code"] == "image_pull" and "its token service gave no token (HTTP 401)" in error["message"]

    with lab.edit() as config:
        config["private_registries"][0]["password"] = PASSWORD
    lab.kdeploy("up")


def use_images_that_the_hosts_have(lab):
    """No registry has the first name, and the second is pinned by digest. Each gets a flag trial."""
    proxy, scheduler = "docker.io/library/own-proxy:1", image_of(lab, "n1", "kube-scheduler")
    for node in ("n1", "n2"):
        lab.sh(node, f"docker tag {image_of(lab, node, 'kube-proxy')} {proxy}")
    by_digest = lab.sh("n1", f"docker image inspect --format '{{{{index .RepoDigests 0}}}}' {scheduler}")
    scheduler += "@" + by_digest.stdout.strip().partition("@")[2]
    with lab.edit() as config:
        config["system_images"].update(kube_proxy=proxy, kube_scheduler=scheduler)
    # One node tries the flags for all, so each store gets a run of its own.
    for arguments in (["--limit", "n2"], []):
        steps = lab.kdeploy("up", *arguments, "-o", "json").json["steps"]
        assert "pull images" not in {step["action"] for step in steps}
    assert [image_of(lab, node, "kube-proxy") for node in ("n1", "n2")] == [proxy, proxy]
    assert image_of(lab, "n1", "kube-scheduler") == scheduler


def load_a_deleted_image_from_the_bundle(lab):
    [plugins] = (name for name in lab.kdeploy("images", "list").stdout.split() if "cni-plugins" in name)
    lab.sh("n1", f"docker image rm {plugins}")
    assert "not in images.tar" not in lab.kdeploy("images", "load", "images.tar").stderr
    lab.sh("n1", f"docker image inspect {plugins}")
    assert not lab.kdeploy("images", "load", "images.tar", "-o", "json").json["changed"]
