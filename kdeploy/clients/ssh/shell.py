"""Gets a POSIX shell command past the user's login shell, whichever it is and whatever it prints."""

import re
import shlex

BEGIN = b"kdeploy-begin\n"
"""Written to both outputs before the command starts. What precedes it came from start-up files."""
CONNECTED = b"kdeploy-connected\n"

_SPECIAL = re.compile(r"""[^ -~]|['"\\$`!%]""")
_SPELLINGS = [f"\\{byte:03o}" if _SPECIAL.match(chr(byte)) else chr(byte) for byte in range(256)]

# sshd reports the end of output only once every copy of both outputs is closed. When the input ends the
# reader is stopped, or it would hold a session for as long as the server keeps the connection.
_RELAY = """exec 3<>"/dev/tcp/$1/$2" || exit 1
echo kdeploy-connected
exec 2>/dev/null
cat <&3 &
exec >/dev/null
cat >&3
kill $!"""


def for_any_shell(command: str) -> str:
    """Wrap a command so that any login shell hands it unchanged to /bin/sh.

    sh, csh and fish disagree about quoting, so every character that is special to any of them goes in octal.
    """
    script = 'echo kdeploy-"begin"; echo kdeploy-"begin" >&2\n' + command
    encoded = "".join([_SPELLINGS[byte] for byte in script.encode(errors="surrogateescape")])
    return f"""exec /bin/sh -c 'eval "$(printf "{encoded}")"'"""


def relay_command(host: str, port: int) -> str:
    """Return a bash command that joins its input and output to a TCP connection."""
    return "LC_ALL=C exec " + shlex.join(["bash", "--norc", "-c", _RELAY, "relay", host, str(port)])
