inline auto ${ name }(const Row<${ form.input_count }>& x) {
    auto raw = load_values<${ form.biases|length }>(${ form.biases|data });
    for (std::size_t j = 0; j < ${ form.centres|length }; ++j) {
        double distance = 0;
        for (double step : subtract_centre(x, ${ form.centres|data } + j * x.size())) distance += step * step;
        raw = add_product(Values<1>{std::exp(-${ form.gamma|number } * distance)}, ${ form.weights|data } + j * raw.size(), raw);
    }
    return raw;
}
