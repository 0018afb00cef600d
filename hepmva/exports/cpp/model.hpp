{% set count = model.variables|length %}
{% set folds = model.input_spec.folds %}
inline Row<${ count }> mask_missing(const float* values) {
    Row<${ count }> x{};
    for (std::size_t i = 0; i < x.size(); ++i) x[i] = std::isfinite(values[i]) ? values[i] : missing;
{% for sentinels in model.sentinels %}
{% set column = loop.index0 %}
{% for sentinel in sentinels %}
    if (x[${ column }] == ${ sentinel|number }) x[${ column }] = missing;
{% endfor %}
{% endfor %}
    return x;
}

}  // namespace detail

{% for name, texts in {
    "variables": model.variables,
    "expressions": model.input_spec.variables|map(attribute="expr")|list,
    "classes": model.classes,
}.items() if texts %}
inline constexpr std::array<const char*, ${ texts|length }> ${ name } = {
{% for text in texts %}
    "${ text|escaped }",
{% endfor %}
};
{% endfor %}
inline constexpr int folds = ${ predictors|length };

using Score = ${ "std::array<double, %d>" % (model.classes|length) if model.classes else "double" };

// `values` holds the variables, in order.
{% if folds %}
template <class Id> Score score_array(const float* values, Id event_id) {
    static_assert(std::is_integral_v<Id>, "A floating-point event id may have lost the digits that pick its fold.");
    const auto x = detail::mask_missing(values);
    const auto remainder = static_cast<int>(event_id % static_cast<Id>(folds));
    switch ((remainder + folds) % folds) {
{% for predictor in predictors %}
        ${ "default" if loop.last else "case %d" % loop.index0 }: return detail::link_${ model.link }(detail::${ predictor }(x))${ "" if model.classes else "[0]" };
{% endfor %}
    }
}
{% else %}
inline Score score_array(const float* values) {
    return detail::link_${ model.link }(detail::${ predictors[0] }(detail::mask_missing(values)))${ "" if model.classes else "[0]" };
}
{% endif %}

${ "template <class Id>" if folds else "inline" } Score score(float ${ parameters|join(", float ") }${ ", Id event_id" if folds else "" }) {
    const float values[] = {${ parameters|join(", ") }};
    return score_array(values${ ", event_id" if folds else "" });
}
