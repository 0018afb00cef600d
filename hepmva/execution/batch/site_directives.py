"""The allowlist of directives that a config may add to a worker's job file.

Job files can run commands, including on the submit host, and overwrite files. Configs are shared between users, so
they may only specify where, when and on which account a job runs.
"""

import re

_PREFIX = re.compile(r"#\s*(?:SBATCH|PBS|BSUB)\s+")
_VALUE = r"""[^\s"'`$\\]+|"[^"'`$\\]*"|'[^"'`$\\]*'"""
_OPTION = re.compile(rf"(?P<name>--?[A-Za-z][\w-]*)(?:(?:=| +)(?![\"']?-)(?:{_VALUE}))?")
_ASSIGNMENT = re.compile(r"(?P<name>(?:\+|MY\.)?\w+) *= *(?P<value>[^$\\]+)", re.IGNORECASE | re.ASCII)

_ALLOWED = {
    "slurm": re.compile(
        r"-[ACGJLpqtwx]|--(account|begin|comment|constraint|deadline|exclude|exclusive|gpus|gres|hint|job-name"
        r"|licenses|mail-type|mail-user|mem|nice|nodelist|nodes|(no-)?requeue|oversubscribe"
        r"|partition|prefer|qos|reservation|threads-per-core|time|time-min|tmp|wckey)"
    ),
    "pbs": re.compile(r"-[aAlmMNpPqrW]"),
    "lsf": re.compile(r"-([bgGJmMPqrRuUWx]|app|gpu|rn|sla|sp)"),
    "htcondor": re.compile(
        r"accounting_group(_user)?|allowed_(job|execute)_duration|batch_name|concurrency_limits|nice_user"
        r"|notification|notify_user|periodic_(hold|release|remove)|priority|rank|request_?\w+|requirements"
        # Sites define custom attributes, so these use a denylist of the attributes that HTCondor acts on.
        r"|(\+|my\.)(?!(\w*(cmd|args|arguments|env|environment|image|universe|log|iwd|hookkeyword)|in|out|err"
        r"|gridresource|(transfer|x509|shadow|tooldaemon|ec2)\w*)$)\w+",
        re.IGNORECASE,
    ),
}
_DENIED = {
    # Of -W only the group is a request, and Torque takes scripts among the resources of -l.
    "pbs": re.compile(r"-W(?! +group_list=[\w.@-]+$)|-l.*(?i:prologue|epilogue)"),
    # A word after an option that takes none would be the job's command.
    "lsf": re.compile(r"-(x|r|rn)[ =]"),
}
_EXAMPLES = {"slurm": "--account=atlas", "pbs": "-A atlas", "lsf": "-P atlas", "htcondor": '+WantOS = "el9"'}


def parse_site_directive(system: str, text: str) -> str:
    """Return `text` without its directive prefix, or raise a ValueError if it is not allowed for `system`.

    >>> parse_site_directive("slurm", "#SBATCH --qos=short")
    '--qos=short'
    """
    line = text[prefix.end() :] if (prefix := _PREFIX.match(text)) else text
    match = (_ASSIGNMENT if system == "htcondor" else _OPTION).fullmatch(line)
    if not match or not line.isprintable():
        raise ValueError(
            f"expected one setting a line, such as {_EXAMPLES[system]}, without $ or \\, but got {text[:80]!r}."
        )
    if not _ALLOWED[system].fullmatch(match["name"]) or (system in _DENIED and _DENIED[system].match(line)):
        raise ValueError(
            f"a config may only say where, when and on whose account jobs run, and {line[:80]!r} is not "
            f"known to be such a line. Put it in your own Dask settings, under "
            f"jobqueue.{system}.job-extra-directives."
        )
    return line
