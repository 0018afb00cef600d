{% set classes = form.tables[0].log_probability.shape[1] %}
inline auto ${ name }(const Row<${ form.input_count }>& x) {
    Values<${ classes }> total{};
{% for table in form.tables %}
    total = add_product(Values<1>{1.0}, ${ table|define }(x.data()), total);
{% endfor %}
    return ${ "Values<1>{total[1] - total[0]}" if classes == 2 else "total" };
}
