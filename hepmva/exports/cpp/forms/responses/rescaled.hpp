inline auto ${ name }(const Row<${ form.input_count }>& x) {
    auto raw = ${ form.predictor|define }(x);
    Row<std::tuple_size_v<decltype(raw)>> y0{};
    std::transform(raw.begin(), raw.end(), y0.begin(), [](double value) { return static_cast<float>(value); });
{% for step in form.steps %}
    const auto y${ loop.index } = ${ step|define }(y${ loop.index0 });
{% endfor %}
    return to_double(y${ form.steps|length });
}
