inline auto ${ name }(Row<${ form.input_count }> x) {
    for (std::size_t i = 0; i < x.size(); ++i) x[i] = to_finite_float((x[i] - ${ form.centre|data }[i]) * ${ form.factor|data }[i]);
    return x;
}
