inline auto ${ name }(const Row<${ form.input_count }>& x) {
    auto point = ${ form.warp|define }(x);
    for (std::size_t i = 0; i < point.size(); ++i)
        point[i] = (std::isnan(point[i]) ? to_finite_float(${ form.missing|data }[i]) : point[i]) * to_finite_float(${ form.scale|data }[i]);
    return point;
}
