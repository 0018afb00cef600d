struct ${ name } {
    static constexpr int column = ${ form.column }, bins = ${ form.values|length };
    static constexpr double low = ${ form.low|number }, high = ${ form.high|number };
    static constexpr const double* values = ${ form.values|data };

    static double at(double x) {
{% if form.stepped %}
        return values[static_cast<int>(std::fmin(std::fmax(bins * (x - low) / (high - low), 0.0), bins - 1.0))];
{% else %}
        const double position = bins * (x - low) / (high - low) - 0.5;
        const int left = static_cast<int>(std::fmin(std::fmax(position, 0.0), bins - 2.0));
        return values[left] + (position - left) * (values[left + 1] - values[left]);
{% endif %}
    }

    // By TMVA's bisection, in which a point beyond the first or the last centre has the value 0.
    static double inverse(double y) {
        if (std::isnan(y)) return y;
        const auto value = [](int point) { return point > 0 && point < bins ? values[point - 1] : 0.0; };
        int lower = 0, upper = bins;
        while (upper - lower > 1) {
            const int middle = (lower + upper) / 2;
            (y < value(middle) ? upper : lower) = middle;
        }
        const double rise = value(upper) - value(lower);
        const double fraction = rise > 1e-10 ? (y - value(lower)) / rise : value(lower);
        return low + (lower - 0.5 + fraction) * (high - low) / bins;
    }
};
