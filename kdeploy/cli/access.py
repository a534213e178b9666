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


_User = Annotated[str | None, typer.Option(metavar="NAME", help="Issue a certificate for this user.")]
_Groups = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="A group of the user. May be repeated.")
]
_Ttl = Annotated[
    float | None,
    typer.Option(parser=_lifetime, metavar="DURATION", help="How long it lasts: 30m, 8h (default), 7d."),
]
_File = Annotated[Path | None, typer.Option(help="Where to write it; `-` prints it.")]


def kubeconfig(
    run: Run,
    merge: Annotated[
        bool, typer.Option("--merge", help="Add it to $KUBECONFIG, ~/.kube/config or --file.")
    ] = False,
    print_only: Annotated[bool, typer.Option("--print", help="Print it, and write nothing.")] = False,
    user: _User = None,
    group: _Groups = None,
    ttl: _Ttl = None,
    file: _File = None,
) -> None:
    """Merge the kubeconfig into kubectl's own, print it, or write it beside the cluster file."""
    if print_only and (merge or file):
        raise InputError("--print writes nothing", remedy="Leave out --print, or --merge and --file.")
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
    """The same as `kubeconfig`, without --merge and --print."""
    kubeconfig(run, user=user, group=group, ttl=ttl, file=file)
