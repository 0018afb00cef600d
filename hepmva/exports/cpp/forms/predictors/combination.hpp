inline auto ${ name }(const Row<${ form.input_count }>& x) {
    auto total = load_values<${ form.offset|length }>(${ form.offset|data });
    const auto add = [&total](double weight, const Values<${ form.offset|length }>& raw) {
        for (std::size_t k = 0; k < raw.size(); ++k) total[k] += weight * raw[k];
    };
{% for member in form.members %}
    add(${ form.weights[loop.index0]|number }, ${ member|define }(x));
{% endfor %}
    return total;
}
