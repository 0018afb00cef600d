inline auto ${ name }(const Row<${ form.input_count }>& x) {
    const auto sums = ${ form.neighbours|define }_sums(x);
    const double mean = sums[0] / std::max(sums[1], std::sqrt(std::max(sums[2], 1e-100)) / 2);
    return Values<1>{${ form.centre|number } + ${ form.factor|number } * mean};
}
