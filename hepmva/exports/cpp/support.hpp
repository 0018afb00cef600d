template <std::size_t N> using Row = std::array<float, N>;
template <std::size_t N> using Values = std::array<double, N>;

inline constexpr float missing = std::numeric_limits<float>::quiet_NaN();
inline constexpr float infinity = std::numeric_limits<float>::infinity();
inline constexpr float max_float = std::numeric_limits<float>::max();

inline double clip(double value, double low, double high) {
    return value < low ? low : value > high ? high : value;
}

// Rounds the output of a transform to a finite float. NaN stays NaN.
inline float to_finite_float(double value) { return static_cast<float>(clip(value, -max_float, max_float)); }

template <std::size_t N> Values<N> to_double(const Row<N>& x) {
    Values<N> out{};
    std::copy(x.begin(), x.end(), out.begin());
    return out;
}

template <std::size_t N> Values<N> load_values(const double* data) {
    Values<N> out{};
    std::copy_n(data, N, out.begin());
    return out;
}

template <std::size_t N> Values<N> subtract_centre(const Row<N>& x, const double* centre) {
    Values<N> out{};
    for (std::size_t i = 0; i < N; ++i) out[i] = x[i] - centre[i];
    return out;
}

// Returns start + x * matrix, where the matrix has one row per input.
template <std::size_t N, std::size_t M>
Values<M> add_product(const Values<N>& x, const double* matrix, Values<M> start) {
    for (std::size_t i = 0; i < N; ++i)
        for (std::size_t j = 0; j < M; ++j) start[j] += x[i] * matrix[i * M + j];
    return start;
}

{% for function, formula in {
    "linear": "z",
    "relu": "z < 0 ? 0.0 : z",
    "sigmoid": "0.5 + 0.5 * std::tanh(0.5 * z)",
    "softplus": "std::max(z, 0.0) + std::log1p(std::exp(-std::abs(z)))",
    "tanh": "std::tanh(z)",
    "abs": "std::abs(z)",
    "clip": "clip(z, -1.0, 1.0)",
    "exp": "std::exp(z)",
    "gaussian": "std::exp(-0.5 * z * z)",
    "square": "z * z",
}.items() %}
template <std::size_t N> Values<N> apply_${ function }(Values<N> values) {
    for (double& z : values) z = ${ formula };
    return values;
}
{% endfor %}

template <std::size_t N> Values<N> apply_softmax(Values<N> values) {
    const double max_value = *std::max_element(values.begin(), values.end());
    double total = 0;
    for (double& z : values) total += z = std::exp(z - max_value);
    for (double& z : values) z /= total;
    return values;
}

// Compresses extreme logits, so that scores do not tie at 0 or 1.
inline double compress_logit(double logit) {
    const double linear = clip(logit, -${ linear_logits }, ${ linear_logits });
    return linear + std::copysign(std::log1p(std::abs(logit - linear)), logit);
}

template <std::size_t N> Values<N> link_identity(const Values<N>& raw) { return raw; }

template <std::size_t N> Values<N> link_logistic(Values<N> raw) {
    for (double& z : raw) z = 1 / (1 + std::exp(-compress_logit(z)));
    return raw;
}

template <std::size_t N> Values<N> link_softmax(Values<N> raw) {
    const double max_value = *std::max_element(raw.begin(), raw.end());
    for (double& z : raw) z = compress_logit(z - max_value);
    return apply_softmax(raw);
}

// Converts the classes' sums of weights, followed by the sum of squared weights, to log ratios.
template <std::size_t N> auto compute_logits(const Values<N>& sums, double gain) {
    constexpr std::size_t classes = N - 1;
    const double squares = std::max(sums[classes], 1e-100);
    Values<classes> class_sums{};
    double total = 0;
    for (std::size_t k = 0; k < classes; ++k) total += class_sums[k] = std::max(sums[k], 0.0);
    const double prior = squares / std::max(total, std::sqrt(squares));
    for (double& sum : class_sums) sum += prior / classes;
    if constexpr (classes == 2) {
        return Values<1>{gain * std::log(class_sums[1] / class_sums[0])};
    } else {
        for (double& sum : class_sums) sum = gain * std::log(sum / (total + prior));
        return class_sums;
    }
}
