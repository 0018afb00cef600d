inline auto ${ name }(const Row<${ form.input_count }>& x) {
    Row<${ form.output_count }> out{};
    for (std::size_t i = 0; i < x.size(); ++i) out[i] = std::isnan(x[i]) ? to_finite_float(${ form.fill|data }[i]) : x[i];
{% for column in form.flagged %}
    out[${ form.input_count + loop.index0 }] = std::isnan(x[${ column }]);
{% endfor %}
    return out;
}
