{% set names = form.predictors|map("define")|list %}
inline auto ${ name }(const Row<${ form.input_count }>& x) {
    decltype(${ names[0] }(x)) raw{};
    raw.fill(${ form.otherwise|number });
    int categories = 0;
{% for predictor in names %}
    if (x[${ form.flag_columns[loop.index0] }] > 0.5f && ++categories == 1) raw = ${ predictor }(x);
{% endfor %}
{% if not form.names %}
    if (categories > 1) raw.fill(missing);
{% endif %}
    return raw;
}
