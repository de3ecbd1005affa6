"""Confines itself, on Linux, and then becomes a handler's command.

Its arguments are two file descriptors: a file with the settings, and a pipe for the error if it
fails. The handler's variables are among the settings, since one such as LD_PRELOAD must have no
effect until the end. Given a folder instead, it prints which means the system allows.

It runs before each handler process, so it imports little.
"""

import ctypes
import marshal
import os
import stat
import sys

_TMP, _OPT = "/tmp", "/opt"
_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_RDONLY, _MS_NOSUID, _MS_NODEV, _MS_NOEXEC, _MS_REMOUNT = 1, 2, 4, 8, 32
_MS_BIND, _MS_REC, _MS_SLAVE = 0x1000, 0x4000, 0x80000
_INERT = _MS_RDONLY | _MS_NOSUID | _MS_NODEV | _MS_NOEXEC
_PR_SET_NO_NEW_PRIVS = 38
_CAPABILITY_VERSION_3 = 0x20080522
_KEPT_CAPABILITIES = sum(1 << bit for bit in (0, 1, 3, 4, 5, 6, 7, 10, 13))
"""CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL, SETGID, SETUID, NET_BIND_SERVICE and NET_RAW."""
_LANDLOCK_CREATE_RULESET, _LANDLOCK_ADD_RULE, _LANDLOCK_RESTRICT_SELF = 444, 445, 446
_LANDLOCK_ASK_VERSION = _LANDLOCK_PATH_BENEATH = 1
_LANDLOCK_VERSION_MIN = 2  # The first forbids every move of a file to another folder.
_READ_FILE, _MAKE_BLOCK, _REFER = 1 << 2, 1 << 11, 1 << 13
_SIGPIPE, _SIGXFSZ = 13, 25

_libc = ctypes.CDLL(None, use_errno=True)


def _call(name: str, *arguments: object) -> int:
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    result: int = getattr(_libc, name)(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
    return result


def _mount(source: str, target: str, flags: int, kind: bytes = b"", options: bytes = b"") -> None:
    _call("mount", os.fsencode(source), os.fsencode(target), kind, flags, options)


def _enter_namespaces() -> None:
    user, group = os.geteuid(), os.getegid()
    try:
        _call("unshare", _CLONE_NEWNS)
    except PermissionError:
        _call("unshare", _CLONE_NEWNS | _CLONE_NEWUSER)
        maps = {
            "setgroups": "deny",
            "uid_map": f"{user} {user} 1",
            "gid_map": f"{group} {group} 1",
        }
        for name, text in maps.items():
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    _mount("", "/", _MS_REC | _MS_SLAVE)


def _cover(path: str) -> None:
    if os.path.isdir(path):
        _mount("hidden", path, _INERT, b"tmpfs", b"mode=0")
    elif os.path.exists(path):
        # Not even root can open a device on a mount that allows none.
        _mount(os.devnull, path, _MS_BIND)
        _mount("", path, _MS_BIND | _MS_REMOUNT | _INERT)


def _bind(source: int, target: str) -> None:
    """The covers below the source come along."""
    is_folder = stat.S_ISDIR(os.fstat(source).st_mode)
    os.makedirs(target if is_folder else os.path.dirname(target), exist_ok=True)
    if not is_folder:
        open(target, "x").close()
    _mount(f"/proc/self/fd/{source}", target, _MS_BIND | _MS_REC)


def _opened(paths: dict[str, str]) -> dict[str, int]:
    return {key: os.open(path, os.O_PATH) for key, path in paths.items() if os.path.exists(path)}


def _replace_opt(entries: dict[str, str]) -> None:
    """`entries` says where each name in the new /opt comes from."""
    sources = _opened(entries)
    _mount("layers", _OPT, 0, b"tmpfs", b"mode=755")
    for name, source in sources.items():
        _bind(source, f"{_OPT}/{name}")


def _replace_tmp(own: str, kept: list[str], sockets: list[str], spare: str) -> None:
    """What is kept is mounted in the folder `spare`, and /tmp has only links to it.

    Whatever empties /tmp would descend into a mount, but does not follow a link.
    """
    sources = _opened({path: path for path in kept})
    machines_tmp = os.open(_TMP, os.O_PATH)
    _mount(own, _TMP, _MS_BIND)
    if sources:
        _mount("kept", spare, 0, b"tmpfs", b"mode=755")
        for path, source in sources.items():
            _bind(source, spare + path)
        for name in os.listdir(spare + _TMP):
            os.symlink(f"{spare}{_TMP}/{name}", f"{_TMP}/{name}")
            link = f"/proc/self/fd/{os.open(f'{_TMP}/{name}', os.O_PATH | os.O_NOFOLLOW)}"
            _mount(link, link, _MS_BIND)  # A mount point cannot be removed.
    # Links, since a mount would go stale when the socket's server restarts.
    os.set_inheritable(machines_tmp, bool(sockets))
    for path in sockets:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        os.symlink(f"/proc/{os.getpid()}/fd/{machines_tmp}{path.removeprefix(_TMP)}", path)


def _drop_privileges() -> None:
    """Otherwise root could take the covers off, or reach the server's files through /proc."""
    _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    header = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0)
    sets = (ctypes.c_uint32 * 6)()  # Three sets' low halves, and then their high halves.
    _call("capget", header, sets)
    sets[:] = [*(each & _KEPT_CAPABILITIES for each in sets[:3]), 0, 0, 0]
    _call("capset", header, sets)


def _enter_landlock(hidden: list[str]) -> None:
    """Whatever its rules, Landlock also shuts other processes' memory and open files."""
    if _call("syscall", _LANDLOCK_CREATE_RULESET, 0, 0, _LANDLOCK_ASK_VERSION) < (
        _LANDLOCK_VERSION_MIN
    ):
        raise OSError(0, "Landlock is too old")
    handled = ctypes.c_uint64(_MAKE_BLOCK | _REFER | (_READ_FILE if hidden else 0))
    rules = _call("syscall", _LANDLOCK_CREATE_RULESET, ctypes.byref(handled), 8, 0)

    def allow(path: str, access: int) -> None:
        try:
            descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except OSError:
            return  # It has just gone, or is out of this user's reach anyway.
        rule = access.to_bytes(8, sys.byteorder) + descriptor.to_bytes(4, sys.byteorder)
        _call("syscall", _LANDLOCK_ADD_RULE, rules, _LANDLOCK_PATH_BENEATH, rule, 0)
        os.close(descriptor)

    allow("/", _REFER)
    for path in _all_but(hidden):
        allow(path, _READ_FILE)
    _call("syscall", _LANDLOCK_RESTRICT_SELF, rules, 0)


def _all_but(hidden: list[str]) -> set[str]:
    """Landlock can only allow, so this is what lies beside the way to each hidden path."""
    ancestors = set()
    for path in hidden:
        if not any(path.startswith(f"{other}/") for other in hidden):
            parts = path.split("/")
            ancestors |= {"/".join(parts[:depth]) or "/" for depth in range(1, len(parts))}
    listable = (folder for folder in ancestors if os.access(folder, os.R_OK))
    beside = {os.path.join(folder, name) for folder in listable for name in os.listdir(folder)}
    return beside - ancestors - set(hidden)


def _probe(folder: str) -> None:
    """Each in a child, since some systems refuse only a later step, and there is no way back."""

    def namespaces() -> None:
        _enter_namespaces()
        _replace_tmp(folder, [], [], "")
        _cover(_TMP)
        _cover("/proc/version")
        _drop_privileges()

    def landlock() -> None:
        _drop_privileges()
        _enter_landlock([])

    for attempt in (namespaces, landlock):
        if (child := os.fork()) == 0:
            try:
                attempt()
                os.write(1, f"{attempt.__name__}\n".encode())
            finally:
                os._exit(0)
        os.waitpid(child, 0)


def _run(settings_file: int, errors: int) -> None:
    os.set_inheritable(errors, False)
    with open(settings_file, "rb") as file:
        settings = marshal.load(file)
    hidden, arguments = settings["hidden"], settings["arguments"]
    culprit = None
    try:
        if settings["namespaces"]:
            _enter_namespaces()
            for path in hidden:
                _cover(path)
        # Before /tmp is replaced, so that the working directory keeps its name.
        culprit = settings["directory"]
        os.chdir(culprit)
        culprit = None
        if settings["opt"]:
            _replace_opt(settings["opt"])
        if settings["tmp"]:
            _replace_tmp(settings["tmp"], settings["kept"], settings["sockets"], settings["spare"])
        _drop_privileges()
        if settings["landlock"]:
            _enter_landlock([] if settings["namespaces"] else hidden)
        for number in (_SIGPIPE, _SIGXFSZ):  # Python ignores them, and that would be inherited.
            _libc.signal(number, None)
        culprit = arguments[0]
        os.execvpe(culprit, arguments, settings["environment"])
    except OSError as error:
        os.write(errors, marshal.dumps((error.errno, error.strerror, culprit)))
        sys.exit(1)


if __name__ == "__main__":
    if len(sys.argv) == 2:
        _probe(sys.argv[1])
    else:
        _run(*map(int, sys.argv[1:]))
