inline auto ${ name }(const Row<${ form.input_count }>& x) {
    constexpr int count = ${ form.weights|length };
    const auto values = ${ form.predictor|define }(x);
    std::vector<std::pair<double, int>> order;
    for (int i = 0; i < count; ++i) order.emplace_back(values[i], i);
    std::sort(order.begin(), order.end());
    int median = 0;
    for (double running = 0; median < count - 1; ++median) {
        running += ${ form.weights|data }[order[median].second];
        if (running > ${ (form.weights.cumsum()[-1] / 2)|number }) break;
    }
    const int first = std::max(median - count / 6, 0), last = std::min(median + count / 6, count - 1);
    double total = 0;
    for (int i = first; i <= last; ++i) total += order[i].first;
    return Values<1>{total / (last - first + 1)};
}
