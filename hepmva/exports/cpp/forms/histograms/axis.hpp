inline std::ptrdiff_t ${ name }(const float* x) {
    const double value = x[${ form.column }], *inner = ${ form.edges|data } + 1;
    return std::isnan(value) ? ${ form.missing } : std::upper_bound(inner, inner + ${ form.edges|length - 2 }, value) - inner;
}
