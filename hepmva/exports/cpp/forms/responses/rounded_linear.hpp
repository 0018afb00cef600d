inline auto ${ name }(const Row<${ form.input_count }>& x) {
    Row<${ form.biases|length }> total{};
    for (std::size_t k = 0; k < total.size(); ++k) {
        total[k] = static_cast<float>(${ form.biases|data }[k]);
        for (std::size_t i = 0; i < x.size(); ++i)
            total[k] = static_cast<float>(total[k] + x[i] * ${ form.weights|data }[i * total.size() + k]);
    }
    return to_double(total);
}
