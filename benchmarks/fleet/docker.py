"""A host's Docker daemon. Pulls and starts take no time."""

import re

from benchmarks.fleet.protocol import Json, Reply, Request
from benchmarks.fleet.world import Container, Host, World, now

_MISSING: Reply = (404, {"message": "No such object"})


def answer(world: World, host: Host, request: Request) -> Reply:
    world.tally.count_request(host)
    query = request.query
    match request.method, re.sub(r"^/v[\d.]+", "", request.path).split("/")[1:]:
        case "GET", ["version"]:
            return 200, {"ApiVersion": "1.47", "MinAPIVersion": "1.24"}
        case "GET", ["info"]:
            return 200, {"ServerVersion": "27.5.1"}
        case "GET", ["images", "json"]:
            return 200, [{"Id": image, "RepoTags": [image]} for image in host.images]
        case "GET", ["images", *parts, "json"]:
            return (200, {"Id": image}) if (image := "/".join(parts)) in host.images else _MISSING
        case "GET", ["distribution", *_]:
            return _MISSING
        case "POST", ["images", "create"]:
            host.images.add(image := f"{query['fromImage']}:{query['tag']}")
            world.changed(host, f"image {image}")
            return 200, {"status": "Downloaded"}
        case "GET", ["containers", "json"]:
            return 200, [
                {"Id": name, "Names": [f"/{name}"], "State": _status(found), "Labels": found.config["Labels"]}
                for name, found in host.containers.items()
            ]
        case "POST", ["containers", "create"] if query["name"] not in host.containers:
            if (config := request.json())["Image"] not in host.images:
                return _MISSING
            host.containers[query["name"]] = Container(config)
            world.changed(host, f"container {query['name']}")
            return 201, {"Id": query["name"]}
        case _, ["containers", name, *_] if name not in host.containers:
            return _MISSING
        case "GET", ["containers", name, "json"]:
            return 200, _details(name, host.containers[name])
        case "POST", ["containers", name, "start"]:
            host.containers[name].started = now()
            world.changed(host, f"container {name}")
            return 204, ""
    raise request.unknown("Docker")


def _status(container: Container) -> str:
    return "running" if container.started else "created"


def _details(name: str, container: Container) -> Json:
    state = {"Status": _status(container), "Restarting": False, "StartedAt": container.started}
    command = {"Path": container.config["Entrypoint"][0], "Args": container.config["Cmd"]}
    settings = {"Config": container.config, "HostConfig": container.config["HostConfig"]}
    return {"Name": f"/{name}", "State": state, "RestartCount": 0, **settings, **command}
