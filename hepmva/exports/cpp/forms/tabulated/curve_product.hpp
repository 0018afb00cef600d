inline auto ${ name }(const Row<${ form.input_count }>& x) {
    const double min_density = 1e3 * std::numeric_limits<double>::min();
    const auto factor = [&](auto curve) {
        const double value = x[curve.column];
        return std::max(curve.at(value >= curve.high ? curve.high - 1e-10 : std::max(value, curve.low)), min_density);
    };
    double total = 1;
{% for curve in form.curves %}
    total *= factor(${ curve|define }{});
{% endfor %}
    return Values<1>{std::max(total, min_density)};
}
