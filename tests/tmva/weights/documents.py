"""Small weight files, written by hand."""

from xml.sax.saxutils import quoteattr


def _format_variable(index, text):
    label, _, expression = (part.strip() for part in text.rpartition(":="))
    attributes = f"Expression={quoteattr(expression)} Label={quoteattr(label or expression)}"
    return f'<Variable VarIndex="{index}" {attributes} Title="title{index}" Internal="internal{index}"/>'


def make_method_xml(kind, variables, weights, options="", transforms="", tag="MethodSetup", attributes=""):
    listed = "".join(_format_variable(*item) for item in enumerate(variables))
    pairs = (setting.split("=") for setting in options.split())
    settings = "".join(f'<Option name="{name}">{value}</Option>' for name, value in pairs)
    return (
        f'<{tag} Method="{kind}::mine" {attributes}>'
        f"<Options>{settings}</Options>"
        f'<Variables NVar="{len(variables)}">{listed}</Variables>'
        f"<Transformations>{transforms}</Transformations>{weights}</{tag}>"
    )


def make_fisher_xml(*variables, **keywords):
    """The first variable, plus 1000 times the second, and so on."""
    values = [0, *(1000**index for index in range(len(variables)))]
    terms = "".join(f'<Coefficient Index="{index}" Value="{value}"/>' for index, value in enumerate(values))
    return make_method_xml("Fisher", variables, f"<Weights>{terms}</Weights>", **keywords)


def make_stump_xml(cut, cut_type=1, options=""):
    """-1 on the left, and 1 on the right."""
    leaves = '<Node pos="r" nType="1"/><Node pos="l" nType="-1"/>'
    root = f'<Node pos="s" IVar="0" Cut="{cut}" cType="{cut_type}" nType="0">{leaves}</Node>'
    weights = f'<Weights AnalysisType="0"><BinaryTree boostWeight="2">{root}</BinaryTree></Weights>'
    return make_method_xml("BDT", ["x"], weights, options)


def make_category_xml(variables, parts):
    """`parts` has each category's cut and its one variable."""
    methods = (make_fisher_xml(name, tag="SubMethod", attributes=f"Cut={quoteattr(cut)}") for cut, name in parts)
    return make_method_xml("Category", variables, f'<Weights NSubMethods="{len(parts)}">{"".join(methods)}</Weights>')
