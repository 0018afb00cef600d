// Skips the same leaves and uses the same polynomial for 2^x as hepmva, since both affect scores by 1e-5.
inline auto ${ name }(const Row<${ form.input_count }>& x) {
    using Points = ${ form.references|define };
    const double ln2 = std::log(2.0), rate = -0.5 / ln2 / (${ form.bandwidth|number } * ${ form.bandwidth|number });
    Points::Sums sums{};
    float min_distance = max_float, max_distance = max_float;
    std::int32_t identical_row = -1;
    const float* corner = Points::low + x.size();
    Points::search(Points::compute_coordinates(x), corner, max_distance, [&](Points::Leaf distances, const std::int32_t* rows) {
        const float previous_min = min_distance;
        for (std::size_t i = 0; i < distances.size(); ++i) {
            if (distances[i] == 0) {
                identical_row = rows[i];
                distances[i] = infinity;
            }
            min_distance = std::min(min_distance, distances[i]);
        }
        for (double& sum : sums) sum *= std::exp(ln2 * rate * (previous_min - min_distance));
        max_distance = to_finite_float(min_distance - 14 / rate);
        for (std::size_t i = 0; i < distances.size(); ++i) {
            if (distances[i] == infinity) continue;
            const double power = std::max((distances[i] - min_distance) * to_finite_float(rate), -60.0f);
            const double exponent = std::floor(power), fraction = power - exponent;
            const double mantissa = (((0.013534 * fraction + 0.052012) * fraction + 0.241442) * fraction + 0.693004) * fraction + 1.000003;
            Points::add(sums, rows[i], std::ldexp(mantissa, static_cast<int>(exponent)));
        }
    });
    if (identical_row >= 0 && Points::counts[identical_row] > 1) {
        for (double& sum : sums) sum *= std::exp(ln2 * rate * min_distance);
        Points::add(sums, identical_row, 1 - 1.0 / Points::counts[identical_row]);
    }
    return compute_logits(sums, ${ form.gain|number });
}
