inline auto ${ name }(const Row<${ form.input_count }>& x) {
    const auto sums = add_product(subtract_centre(x, ${ form.centre|data }), ${ form.matrix|data }, Values<${ form.output_count }>{});
    Row<${ form.output_count }> out{};
    std::transform(sums.begin(), sums.end(), out.begin(), to_finite_float);
    return out;
}
