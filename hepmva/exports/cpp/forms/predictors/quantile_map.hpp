{% set predictor = form.predictor|define %}
inline auto ${ name }(const Row<${ form.input_count }>& x) {
    // Returns the interval nearest to the value, and the value's position in it.
    const auto locate = [](const double* knots, std::ptrdiff_t count, double value) {
        const std::ptrdiff_t left = std::upper_bound(knots + 1, knots + count - 1, value) - knots - 1;
        return std::make_pair(left, (value - knots[left]) / (knots[left + 1] - knots[left]));
    };
    const auto score = locate(${ form.score_knots|data }, ${ form.score_knots|length }, ${ predictor }(x)[0]);
{% for knots in form.spectator_knots %}
{% set value = "x[%d]"|format(form.columns[loop.index0]) %}
    auto axis${ loop.index0 } = locate(${ knots|data }, ${ knots|length }, ${ value });
    if (std::isnan(${ value })) axis${ loop.index0 } = {${ knots|length - 1 }, 1.0};
{% endfor %}
    double total = 0;
    for (int corner = 0; corner < ${ 2 ** (form.columns|length) }; ++corner) {
        std::ptrdiff_t node = 0;
        double coefficient = 1;
{% for knots in form.spectator_knots %}
        const bool upper${ loop.index0 } = (corner >> ${ loop.revindex0 }) & 1;
        const double fraction${ loop.index0 } = clip(axis${ loop.index0 }.second, 0.0, 1.0);
        node = node * ${ knots|length + 1 } + axis${ loop.index0 }.first + upper${ loop.index0 };
        coefficient *= upper${ loop.index0 } ? fraction${ loop.index0 } : 1 - fraction${ loop.index0 };
{% endfor %}
        const double* logit = ${ form.logits|data } + node * ${ form.score_knots|length } + score.first;
        total += coefficient * (logit[0] + score.second * (logit[1] - logit[0]));
    }
    return Values<1>{total};
}
