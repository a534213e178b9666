"""Values that SOPS has not decrypted, and variables that nothing has expanded."""

import pytest

from tests.unit.config.helpers import NODE, problems_of

CIPHERTEXT = "ENC[AES256_GCM,data:Zm9v,iv:YmFy,tag:YmF6,type:str]"


def registry(password):
    return f"{NODE}private_registries:\n  - url: a.example\n    user: u\n    password: {password}\n"


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (registry(CIPHERTEXT), 8, "still encrypted by SOPS"),
        (
            f"{NODE}charts: [{{name: a, chart: ./a, values: {{x: '{CIPHERTEXT}'}}}}]\n",
            5,
            "still encrypted by SOPS",
        ),
        (f"{NODE}concurrency: {CIPHERTEXT}\n", 5, "still encrypted by SOPS"),
        (f"{registry(CIPHERTEXT)}sops:\n  mac: {CIPHERTEXT}\n", 9, "sops -d FILE | kdeploy"),
        (registry("{env: FROM_SOPS}"), 8, "SOPS has not decrypted"),
        (registry("${PASSWORD}"), 8, "unexpanded variable ${PASSWORD}; for a secret write {env: PASSWORD}"),
        (registry("${PASSWORD:-hunter2}"), 8, "unexpanded variable ${PASSWORD};"),
        (NODE.replace("ops", "${USER}"), 3, "unexpanded variable ${USER}"),
    ],
)
def test_each_is_an_error_that_names_it(text, line, words, monkeypatch):
    monkeypatch.setenv("FROM_SOPS", CIPHERTEXT)
    [problem] = [problem for problem in problems_of(text) if problem.level == "error"]
    assert problem.line == line and words in problem.message


@pytest.mark.parametrize(
    "text",
    [registry("hunter${two}2"), f"{NODE}charts: [{{name: a, chart: ./a, values: {{x: '${{DS}}'}}}}]\n"],
)
def test_text_that_may_be_meant_so_is_a_warning_that_quotes_no_secret(text):
    [problem] = [problem for problem in problems_of(text) if "${" in problem.message]
    assert problem.level == "warning" and "two" not in problem.message


def test_scripts_and_manifests_may_have_variables():
    assert (
        problems_of(f"{NODE}files: [{{path: /etc/a.sh, content: 'echo ${{HOME}}'}}]\naddons: '# ${{A}}'\n")
        == []
    )
