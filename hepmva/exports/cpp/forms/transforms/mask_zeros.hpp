inline auto ${ name }(Row<${ form.input_count }> x) {
    for (std::size_t i = 0; i < x.size(); ++i) {
        if (std::abs(x[i]) <= ${ form.limits|data }[i]) x[i] = std::nanf("");
    }
    return x;
}
