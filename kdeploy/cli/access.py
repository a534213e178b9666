"""`kubeconfig` and `util get-kubeconfig`."""

from pathlib import Path
from shlex import quote
from typing import Annotated

import typer

from kdeploy.cli.options import AnyDocker, seconds
from kdeploy.cli.run import Run
from kdeploy.support.errors import InputError


def _lifetime(value: str) -> float:
    days = value.strip().removesuffix("d")
    return int(days) * 86400 if value.strip().endswith("d") and days.isdecimal() else seconds(value)


_User = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="Issue a short-lived client certificate for this Kubernetes user. "
        "Without --user, you get the administrator's kubeconfig.",
    ),
]
_Groups = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME", help="With --user: a Kubernetes group that the user belongs to. Can be repeated."
    ),
]
_Ttl = Annotated[
    float | None,
    typer.Option(
        parser=_lifetime,
        metavar="DURATION",
        help="With --user: how long the certificate is valid, such as 30m or 7d. The default is 8h.",
    ),
]
_File = Annotated[
    Path | None,
    typer.Option(
        metavar="PATH", help="The file to write, or to merge into. Use `-` to print the kubeconfig."
    ),
]


def kubeconfig(
    run: Run,
    merge: Annotated[
        bool,
        typer.Option(
            "--merge",
            help="Add the cluster to kubectl's kubeconfig ($KUBECONFIG or ~/.kube/config), or to --file. "
            "Other entries are kept.",
        ),
    ] = False,
    print_only: Annotated[
        bool, typer.Option("--print", help="Print the kubeconfig instead of writing a file.")
    ] = False,
    user: _User = None,
    group: _Groups = None,
    ttl: _Ttl = None,
    file: _File = None,
) -> None:
    """Write, print or merge a kubeconfig for kubectl.

    By default, the administrator's kubeconfig is written next to cluster.yml.
    """
    if print_only and (merge or file):
        raise InputError(
            "you cannot use --print with --merge or --file", remedy="To write a file, leave out --print."
        )
    if merge:
        merged = run.cluster.merge_kubeconfig(user, groups=group or (), ttl=ttl, path=file)
        run.add(kubeconfig=merged.path, context=merged.context, current=merged.is_current)
        run.add(changed=merged.changed)
        run.say(f"The context {merged.context} is in {merged.path}")
        if not merged.is_current:
            place = f" --kubeconfig {quote(str(merged.path))}" if file else ""
            run.say(f"To switch to it, run: kubectl{place} config use-context {quote(merged.context)}")
    elif print_only or file == Path("-"):
        text = run.cluster.kubeconfig(user, groups=group or (), ttl=ttl)
        run.add(text=text)
        run.say(text.rstrip("\n"))
    else:
        path = run.cluster.get_kubeconfig(user, groups=group or (), ttl=ttl, path=file)
        run.add(kubeconfig=path.absolute())
        run.say(f"The kubeconfig is {path}")


def get_kubeconfig(
    run: Run,
    user: _User = None,
    group: _Groups = None,
    ttl: _Ttl = None,
    file: _File = None,
    _any_docker: AnyDocker = False,
) -> None:
    """The same as `kdeploy kubeconfig`, without --merge and --print."""
    kubeconfig(run, user=user, group=group, ttl=ttl, file=file)
