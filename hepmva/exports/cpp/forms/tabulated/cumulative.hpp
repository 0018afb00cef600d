inline auto ${ name }(const Row<${ form.input_count }>& x) {
    const auto apply_curve = [](auto curve, double value) {
{% if form.inverse %}
        return curve.inverse(${ "(std::erf(value / 1.414213562) + 1) / 2" if form.gaussian else "value" });
{% else %}
        const double fraction = clip(curve.at(value), 1e-9, 1 - 1e-9);
{% if form.gaussian %}
        // Newton's method for log erfc(y) = log tail. The slope's factor is 2 / sqrt(pi).
        const double tail = 2 * std::min(fraction, 1 - fraction);
        double y = std::sqrt(-std::log(tail));
        for (int step = 0; step < 6; ++step)
            y += std::log(std::erfc(y) / tail) * std::erfc(y) * std::exp(y * y) / 1.1283791670955126;
        return std::copysign(std::min(1.414213562 * y, 5.7307287896), fraction - 0.5);
{% else %}
        return fraction;
{% endif %}
{% endif %}
    };
    auto out = x;
{% for curve in form.curves %}
    out[${ curve.column }] = to_finite_float(apply_curve(${ curve|define }{}, x[${ curve.column }]));
{% endfor %}
    return out;
}
