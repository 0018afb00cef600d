inline auto ${ name }(const Row<${ form.input_count }>& x0) {
{% for step in form.steps %}
    const auto x${ loop.index } = ${ step|define }(x${ loop.index0 });
{% endfor %}
    return ${ form.predictor|define }(x${ form.steps|length });
}
