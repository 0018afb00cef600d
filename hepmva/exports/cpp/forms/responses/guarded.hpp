{% set predictor = form.predictor|define %}
inline auto ${ name }(const Row<${ form.input_count }>& x) {
    const auto is_finite = [](double value) { return std::isfinite(value); };
    decltype(${ predictor }(x)) raw{};
    if (std::all_of(x.begin(), x.end(), is_finite)) {
        raw = ${ predictor }(x);
        if (std::all_of(raw.begin(), raw.end(), is_finite)) return raw;
    }
    raw.fill(${ form.missing|number });
    return raw;
}
