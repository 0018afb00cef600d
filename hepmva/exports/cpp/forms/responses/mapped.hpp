inline auto ${ name }(const Row<${ form.input_count }>& x) {
    const auto values = apply_${ form.function }(${ form.predictor|define }(x));
{% if form.weights is none %}
    return values;
{% else %}
    return add_product(values, ${ form.weights|data }, load_values<${ form.biases|length }>(${ form.biases|data }));
{% endif %}
}
