inline auto ${ name }(const Row<${ form.input_count }>& x) {
    constexpr std::size_t size = ${ form.matrices.shape[1] };
    const auto deviation = subtract_centre(x, ${ form.centre|data });
    auto raw = add_product(deviation, ${ form.weights|data }, load_values<${ form.biases|length }>(${ form.biases|data }));
    const double* element = ${ form.matrices|data };
    for (double& sum : raw)
        for (std::size_t i = 0; i < size; ++i)
            for (std::size_t j = 0; j < size; ++j) sum += deviation[i] * deviation[j] * *element++;
    return raw;
}
