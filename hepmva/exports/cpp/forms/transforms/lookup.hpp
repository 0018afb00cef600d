inline auto ${ name }(Row<${ form.input_count }> x) {
    constexpr std::size_t points = ${ form.knots.shape[1] };
    for (std::size_t i = 0; i < x.size(); ++i) {
        const double value = x[i], *knots = ${ form.knots|data } + i * points, *values = ${ form.values|data } + i * points;
        if (std::isnan(value)) continue;
        const auto low = std::upper_bound(knots + 1, knots + points - 1, value) - knots - 1;
        const double left = knots[low], right = knots[low + 1], first = values[low], second = values[low + 1];
        x[i] = to_finite_float(value >= right ? second : value <= left ? first : first + (second - first) * (value - left) / (right - left));
    }
    return x;
}
