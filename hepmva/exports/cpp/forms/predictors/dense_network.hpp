inline auto ${ name }(const Row<${ form.input_count }>& x) {
    const auto layer0 = to_double(x);
{% for biases in form.biases %}
{% set k = loop.index0 %}
    const auto layer${ k + 1 } = apply_${ form.activations[k] }(add_product(layer${ k }, ${ form.weights[k]|data }, load_values<${ biases|length }>(${ biases|data })));
{% endfor %}
    return layer${ form.biases|length };
}
