"""The method-independent part of a weight file: its task, options, variables and classes."""

from collections.abc import Collection
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from hepmva.tmva.weights.document import (
    get_attribute,
    get_child,
    make_malformed_error,
    make_unsupported_error,
    read_integer,
    sort_by_index,
)
from hepmva.utils.errors import warn
from hepmva.utils.tasks import Task

_MAX_VARIABLES = 2000

_TASKS: dict[str, Task] = {"classification": "binary", "multiclass": "multiclass", "regression": "regression"}
_TRUE_SPELLINGS, _FALSE_SPELLINGS = ("True", "T", "1", "kTRUE"), ("False", "F", "0", "kFALSE")


@dataclass(frozen=True)
class DeclaredVariable:
    """A variable, spectator or target. Its label is what stood before ':=', or else its expression."""

    expression: str
    label: str
    internal: str
    title: str

    @classmethod
    def from_element(cls, node: Element) -> DeclaredVariable:
        """Read the <Variable>, <Spectator> or <Target> element `node`."""
        expression = get_attribute(node, "Expression").strip()
        if not expression:
            raise make_malformed_error(f"a <{node.tag}> has no expression")
        label = node.get("Label", "").strip() or expression
        return cls(expression, label, node.get("Internal") or label, node.get("Title", ""))


def _read_variables(node: Element) -> tuple[DeclaredVariable, ...]:
    variables = node.find("Variables")
    if variables is None:
        return _infer_variables(node)
    if len(variables) > _MAX_VARIABLES:
        raise make_unsupported_error(f"a method of more than {_MAX_VARIABLES:,} variables")
    return tuple(
        map(DeclaredVariable.from_element, sort_by_index(list(variables), "VarIndex", read_integer(variables, "NVar")))
    )


def _infer_variables(node: Element) -> tuple[DeclaredVariable, ...]:
    """Name a BDT's inputs by index. Some converters omit <Variables>, which TMVA::Reader tolerates."""
    cuts = node.findall("Weights/BinaryTree//Node[@nType='0']")
    if not cuts:
        raise make_unsupported_error(
            f"the method {get_attribute(node, 'Method').partition('::')[0]} without <Variables>"
        )
    count = 1 + max(read_integer(cut, "IVar", range(_MAX_VARIABLES)) for cut in cuts)
    warn(
        f"the weight file has no <Variables>, so its inputs are named input0 to input{count - 1}, in the "
        "order of training. Provide a column or an expression for each."
    )
    return tuple(DeclaredVariable(name, name, name, "") for name in (f"input{index}" for index in range(count)))


@dataclass(frozen=True, eq=False)
class Header:
    """The description of one method in a weight file."""

    node: Element
    method: str
    title: str
    task: Task
    options: dict[str, str]
    variables: tuple[DeclaredVariable, ...]
    spectators: tuple[DeclaredVariable, ...]
    targets: tuple[DeclaredVariable, ...]
    classes: tuple[str, ...]

    @classmethod
    def from_element(cls, node: Element) -> Header:
        """Read the <MethodSetup> or <SubMethod> element `node`."""
        method, _, title = get_attribute(node, "Method").partition("::")
        info = {element.get("name"): element.get("value", "") for element in node.iterfind("GeneralInfo/Info")}
        analysis = info.get("AnalysisType", "Classification")
        if analysis.lower() not in _TASKS:
            raise make_unsupported_error(f"AnalysisType={analysis}")
        return cls(
            node,
            method.rpartition(" ")[2],
            title,
            _TASKS[analysis.lower()],
            {
                get_attribute(element, "name"): (element.text or "").strip()
                for element in node.iterfind("Options/Option")
            },
            _read_variables(node),
            tuple(map(DeclaredVariable.from_element, node.iterfind("Spectators/Spectator"))),
            tuple(map(DeclaredVariable.from_element, node.iterfind("Targets/Target"))),
            tuple(get_attribute(element, "Name") for element in node.iterfind("Classes/Class")),
        )

    @property
    def weights(self) -> Element:
        return get_child(self.node, "Weights")

    @property
    def output_count(self) -> int:
        return {"binary": 1, "multiclass": len(self.classes), "regression": len(self.targets) or 1}[self.task]

    def get_choice(self, name: str, choices: Collection[str], default: str) -> str:
        """Return an option's value. Like TMVA, ignore the letter case of both name and value.

        Args:
            name: The option's name.
            choices: The supported values.
            default: The value of an option that the file omits.

        Returns:
            The value, spelt as in `choices`.
        """
        requested = next((value for key, value in self.options.items() if key.lower() == name.lower()), default)
        for value in choices:
            if value.lower() == requested.lower():
                return value
        raise make_unsupported_error(f"{self.method} with {name}={requested}")

    def get_flag(self, name: str, default: bool) -> bool:
        """Return the boolean option `name`, or `default` if the file omits it."""
        return self.get_choice(name, _TRUE_SPELLINGS + _FALSE_SPELLINGS, str(default)) in _TRUE_SPELLINGS

    def require_task(self, *tasks: Task) -> None:
        """Raise an InputError unless the method's task is one of `tasks`."""
        if self.task not in tasks:
            raise make_unsupported_error(f"{self.method} for {self.task}")
