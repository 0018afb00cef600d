{% set tree = form.tree %}
// A k-d tree. Node 1 is the root, node n has the children 2n and 2n + 1, and the leaves come last.
// Distances are squared, and rounded as in hepmva, so that the same points tie.
struct ${ name } {
    using Point = Row<${ form.input_count }>;
    using Sums = Values<${ form.tallies.shape[1] }>;
    using Leaf = Row<${ leaf_size }>;
    static constexpr std::size_t leaves = ${ tree.axis|length };
    static constexpr const std::int32_t *axis = ${ tree.axis|data }, *rows = ${ tree.rows|data }, *counts = ${ form.counts|data };
    static constexpr const float *cut = ${ tree.cut|data }, *low = ${ tree.low|data }, *high = ${ tree.high|data };

    static Point compute_coordinates(const Point& x) { return ${ form.space|define }(x); }

    static void add(Sums& sums, std::int32_t row, double weight) {
        sums = add_product(Values<1>{weight}, ${ form.tallies|data } + row * sums.size(), sums);
    }

    static float add_square(float total, double step) { return static_cast<float>(total + step * step); }

    // Calls visit(distances, rows) on the leaf that contains the query, then on each other leaf within max_distance.
    // The child on the side of order_point is visited first. Padding has an infinite distance.
    template <class Visit>
    static void search(const Point& query, const float* order_point, const float& max_distance, const Visit& visit) {
        std::size_t query_leaf = 1;
        while (query_leaf < leaves) query_leaf = 2 * query_leaf + (query[axis[query_leaf]] >= cut[query_leaf]);
        visit_leaf(query_leaf - leaves, query, visit);
        visit_subtree(1, query_leaf, query, order_point, max_distance, visit);
    }

    template <class Visit> static void visit_leaf(std::size_t leaf, const Point& query, const Visit& visit) {
        Leaf distances{};
        const float* coordinate = ${ tree.points|data } + leaf * query.size() * distances.size();
        for (float value : query)
            for (float& distance : distances) distance = add_square(distance, *coordinate++ - value);
        visit(distances, rows + leaf * distances.size());
    }

    template <class Visit>
    static void visit_subtree(std::size_t node, std::size_t query_leaf, const Point& query, const float* order_point, const float& max_distance, const Visit& visit) {
        float gap = 0;
        for (std::size_t i = 0, offset = node * query.size(); i < query.size(); ++i, ++offset)
            gap = add_square(gap, std::max({low[offset] - query[i], query[i] - high[offset], 0.0f}));
        if (gap > max_distance || node == query_leaf) return;
        if (node >= leaves) return visit_leaf(node - leaves, query, visit);
        const std::size_t first = 2 * node + (order_point[axis[node]] >= cut[node]);
        visit_subtree(first, query_leaf, query, order_point, max_distance, visit);
        visit_subtree(first ^ 1, query_leaf, query, order_point, max_distance, visit);
    }
};
