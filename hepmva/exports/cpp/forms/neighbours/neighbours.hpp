inline auto ${ name }_sums(const Row<${ form.input_count }>& x) {
    using Points = ${ form.references|define };
    constexpr std::size_t k = ${ form.k };
    // A heap of distances and rows. One more than k is kept, as the query's own event is left out.
    std::vector<std::pair<float, std::int32_t>> nearest;
    float max_distance = max_float;
    const auto query = Points::compute_coordinates(x);
    Points::search(query, query.data(), max_distance, [&](const Points::Leaf& distances, const std::int32_t* rows) {
        for (std::size_t i = 0; i < distances.size(); ++i) {
            if (distances[i] > max_distance) continue;
            nearest.emplace_back(distances[i], rows[i]);
            std::push_heap(nearest.begin(), nearest.end());
            if (nearest.size() > k + 1) {
                std::pop_heap(nearest.begin(), nearest.end());
                nearest.pop_back();
                max_distance = nearest.front().first;
            }
        }
    });
    std::sort_heap(nearest.begin(), nearest.end());
    std::size_t used = 0, events = 0;
    for (; events < k && used < nearest.size(); ++used)
        events += Points::counts[nearest[used].second] - (nearest[used].first == 0);
    Points::Sums sums{};
    for (std::size_t i = 0; i < used; ++i) {
        const auto [distance, row] = nearest[i];
        const double weight = distance > 0 ? std::exp(-${ form.falloff|number } * distance / nearest[used - 1].first) : 1 - 1.0 / Points::counts[row];
        Points::add(sums, row, weight);
    }
    return sums;
}

inline auto ${ name }(const Row<${ form.input_count }>& x) { return compute_logits(${ name }_sums(x), ${ form.gain|number }); }
