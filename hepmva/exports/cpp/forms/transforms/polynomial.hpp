inline auto ${ name }(const Row<${ form.input_count }>& x) {
    constexpr std::size_t degree = ${ form.terms.shape[1] };
    Row<${ form.output_count }> out{};
    for (std::size_t j = 0; j < out.size(); ++j) {
        double term = 1;
        for (std::size_t factor = 0; factor < degree; ++factor) {
            const auto column = ${ form.terms|data }[j * degree + factor];
            if (column >= 0) term = clip(term * x[column], -max_float, max_float);
        }
        out[j] = to_finite_float(term);
    }
    return out;
}
