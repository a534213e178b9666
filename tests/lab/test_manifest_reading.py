"""kdeploy reads manifests as the real kubectl does. This needs the lab's kubectl, and no host."""

import json
import textwrap

from kdeploy.desired.objects.parsing import parse
from kdeploy.lab import conda, images
from tests.lab.harness import run
from tests.unit.support.test_yaml_reader import AS_KUBECTL

HEAD = "apiVersion: example.test/v1\nkind: Sample\nmetadata: {name: a, labels: {b: c}}\nspec:\n"


def test_kubectl_makes_the_same_objects():
    kubectl = conda.kubernetes(str(images.choose_version(None)), print) / "kubectl"
    for text in AS_KUBECTL:
        manifest = HEAD + textwrap.indent(text, "  ", lambda _: True) + "\n"
        command = [kubectl, "label", "--local", "--overwrite", "--filename=-", "--output=json", "b=c"]
        theirs, [ours] = run(command, input=manifest).json, parse(manifest, "sample")
        assert json.dumps(ours, sort_keys=True) == json.dumps(theirs, sort_keys=True), text
