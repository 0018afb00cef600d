{% set tables = build_split_tables(form) %}
inline auto ${ name }(const Row<${ form.input_count }>& x) {
    auto raw = load_values<${ form.baseline|length }>(${ form.baseline|data });
    for (int tree = 0; tree < ${ form.sizes|length }; ++tree) {
        auto node = ${ tables.roots|data }[tree];
        while (node >= 0) {
            // Twice the variable index, plus 1 if a missing value goes right.
            const auto test = ${ tables.tests|data }[node];
            const float value = x[test / 2];
            const bool right = std::isnan(value) ? (test & 1) != 0 : value > ${ tables.thresholds|data }[node];
            node = ${ tables.children|data }[2 * node + right];
        }
        raw[${ form.output|data }[tree]] += ${ tables.leaves|data }[~node];
    }
    return raw;
}
